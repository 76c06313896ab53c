_target_: cl_runner.methods.er_ace.ERACE
name: er_ace
buffer_size: 500
replay_size: 10 # examples from memory in a step
cosine_scale: 10.0 # a logit is this times the cosine of features and weights; null keeps the model's head
rules:
  - when: {scenario: online}
    train: {lr: 0.1, momentum: 0.0}

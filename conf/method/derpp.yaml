_target_: cl_runner.methods.derpp.DERPP
name: derpp
buffer_size: 500
replay_size: 10 # examples in each of a step's two draws from memory
alpha: 0.2 # the weight of the stored logits
beta: 0.5 # and of the stored labels
rules:
  - when: {scenario: online}
    train: {lr: 0.03, momentum: 0.0}

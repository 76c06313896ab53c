_target_: cl_runner.methods.lwf.LwF
name: lwf
softmax: null # per_task, as Li and Hoiem have it, or shared by all classes
strength: 1.0 # lambda, the weight of the distillation loss
temperature: 2.0
rules:
  - method: {softmax: per_task}
  - when: {scenario.classes_per_task: 1}
    method: {softmax: shared}
  - when: {scenario: class_il}
    train: {lr: 0.001}
  - when: {scenario: task_il} # each head is a softmax of its own
    ignores: [method.softmax]
  - when: {method.softmax: per_task}
    ignores: [scenario.loss_over]

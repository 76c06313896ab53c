# KF-OGD slows each direction of the weights by how much it changes the old logits.
_target_: cl_runner.methods.kf_ogd.KFOGD
name: kf_ogd
tolerance: null
hard: false
floor: null
rank: null
num_examples: 2000
search_ranges: {method.tolerance: [0.003, 3]}
rules: # outputs/reference/tuning.md says how these values were tuned.
  - method: {tolerance: 0.03, floor: 0.0}
  # The old tasks' logits say nothing of the classes to come, which only the floor holds down.
  - when: {scenario: [class_il, online]}
    method: {tolerance: 0.3, floor: 30.0}
    train: {lr: 0.05, momentum: 0.0}
  - when: {scenario: class_il}
    train: {epochs: 10}
  - when: {scenario: class_il, dataset: mnist}
    train: {epochs: 1}
  - when: {scenario: online, dataset: mnist}
    train: {lr: 0.01}
  - when: {protocol: aop, scenario: [class_il, online]}
    model: {depth: 1, width: 400}

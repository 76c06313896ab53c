# Adam-NSCL keeps Adam's updates within the null space of each layer's past inputs.
_target_: cl_runner.methods.adam_nscl.AdamNSCL
name: adam_nscl
ratio: 10.0
floor: 0.03
normalize: false
num_examples: 10000
search_ranges: {method.floor: [0.003, 3]}
rules:
  - train: {lr: 0.001, momentum: 0.9} # These suit Adam.
  # A shared head is projected too. If the first task pushed down the outputs of later classes,
  # no later task could raise them again. outputs/reference/tuning.md has the search.
  - when: {scenario: [class_il, online]}
    scenario: {loss_over: seen}
    method: {floor: 1.0}
    train: {lr: 0.0003}
  - when: {scenario: class_il}
    train: {epochs: 5}
  - when: {protocol: aop, scenario: [class_il, online]}
    model: {depth: 1}

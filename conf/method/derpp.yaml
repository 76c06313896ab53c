# DER++ replays stored examples with their old logits as well as their labels.
_target_: cl_runner.methods.derpp.DERPP
name: derpp
buffer_size: 500
replay_size: 10
alpha: 0.2
beta: 0.5
search_ranges: {method.alpha: [0.02, 2], method.beta: [0.1, 10]}
rules:
  - when: {scenario: online}
    train: {lr: 0.03, momentum: 0.0}
  - when: {scenario: class_il, protocol: null} # outputs/reference/tuning.md describes the search.
    method: {alpha: 0.112, beta: 1.78}
    train: {lr: 0.00562}

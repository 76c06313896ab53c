# OWM damps each layer's updates along its past inputs, at a scheduled rate.
_target_: cl_runner.methods.owm.OWM
name: owm
alpha_rule: annealed
alpha: null
timing: running
clip_norm: 10.0
search_ranges: {method.alpha: [1, 1000]}
rules: # outputs/reference/tuning.md says which of these values were tuned.
  - method: {alpha: 8.0}
  - when: {scenario: class_il}
    train: {lr: 0.05}
  - when: {scenario: class_il, dataset: mnist}
    method: {alpha: 20.0}
    train: {epochs: 3, batch_size: 20, lr: 0.025}
  - when: {scenario: online}
    method: {alpha: 4.0}
    train: {lr: 0.04}
  - when: {scenario: online, dataset: [cifar10_features, cifar100_features]}
    method: {alpha: 16.0}
    train: {lr: 0.012}
  - when: {model: [owm_cnn, aop_cnn]} # These are the authors' values.
    method: {alpha: 1.0}
    train: {lr: 0.02}
  - when: {protocol: aop, scenario: class_il}
    model: {depth: 1, width: 800, bias: true, init: xavier}
  - when: {protocol: aop, scenario: online}
    model: {depth: 2, width: 1000, bias: false, init: xavier}

# AOP damps each layer's updates along its past inputs, at a rate set by each batch.
_target_: cl_runner.methods.owm.OWM
name: aop
alpha_rule: null
alpha: null
timing: running
clip_norm: 10.0
search_ranges: {method.alpha: [1, 1000]}
rules: # outputs/reference/tuning.md says which of these values were tuned.
  - method: {alpha_rule: eq10, alpha: 12.0}
  - when: {scenario: class_il}
    train: {lr: 0.04}
  - when: {scenario: class_il, dataset: mnist}
    method: {alpha: 40.0}
    train: {epochs: 3, batch_size: 20, lr: 0.02}
  - when: {scenario: online}
    method: {alpha: 45.0}
    train: {lr: 0.012}
  - when: {scenario: online, dataset: cifar100_features}
    method: {alpha: 135.0}
  - when: {model: [owm_cnn, aop_cnn]} # These are the authors' values.
    method: {alpha_rule: released, alpha: 1.0}
    train: {lr: 0.02}
  - when: {protocol: aop, scenario: class_il}
    model: {depth: 1, width: 800, bias: true, init: xavier}
  - when: {protocol: aop, scenario: online}
    model: {depth: 2, width: 1000, bias: false, init: xavier}

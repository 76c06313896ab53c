# @package _global_
# Run the Permuted MNIST benchmark of Saha et al. 2021.

# outputs/reference/tuning.md says how each method was tuned.
defaults:
  - override /dataset: mnist
  - override /scenario: permuted

scenario: {num_tasks: 10, train_per_class: 5400} # The paper holds out a tenth of the data.
model: {depth: 2, width: 100, bias: false, init: torch}
train: {epochs: 5, batch_size: 10, lr: 0.01, momentum: 0.0}
trgp: {trust: 0.2} # TRGP's authors use this value for this benchmark.

rules:
  - when: {method: kf_ogd}
    method: {num_examples: 20000}
    train: {lr: 0.02}
  - ewc: {strength: 10.0, recentre: true}
    si: {strength: 0.1}
    owm: {alpha_rule: constant, alpha: 1000.0}

sweeps:
  - seed=range(5) method=gpm,trgp,kf_ogd,sgp,owm,ewc,si

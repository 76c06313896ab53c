# @package _global_
# Run the Split CIFAR-100 benchmark of Saha et al. 2021, which has ten tasks.
defaults:
  - override /dataset: cifar100
  - override /model: alexnet
  - override /schedule: plateau

# The authors' code normalizes with these values.
dataset: {mean: [0.4914, 0.4824, 0.4467], std: [0.2471, 0.2435, 0.2616]}
scenario: {classes_per_task: 10}
train: {epochs: 200, batch_size: 64, lr: 0.01, momentum: 0.0, validation_fraction: 0.05}

rules:
  - when: {method: [gpm, sgp, trgp]}
    method: {threshold: 0.97, first_threshold: 0.97, threshold_growth: 0.003, num_examples: 125}
  - when: {method: sgp} # SGP's authors use this learning rate.
    train: {lr: 0.05}
  - kf_ogd: {tolerance: 3.0} # outputs/reference/tuning.md describes the search.

sweeps:
  - seed=range(5) method=gpm,trgp,sgp,kf_ogd

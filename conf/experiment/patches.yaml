# @package _global_
# Run rls on fixed patch features, on the AOP paper's images with one class per task.

# docs/results.md has the results, and outputs/reference/tuning.md says how the settings were chosen.
defaults:
  - override /protocol: aop
  - override /model: patches
  - override /method: rls

scenario: {classes_per_task: 1}

sweeps:
  - seed=range(3) dataset=mnist,emnist,cifar10,cifar100

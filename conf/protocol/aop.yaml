# @package _global_
# Train as in the AOP paper (Guo et al. 2022), with scenario=class_il or online.

# The values are from its section "Training Details". The paper tunes the learning rates and does
# not give the MLP's size. The rates come from each method's file unless a rule below sets them, and
# the sizes from the rules with `when: {protocol: aop}` in model/mlp.yaml and in the methods' files.
defaults:
  - override /dataset: mnist
  - override /scenario: class_il

rules:
  - when: {dataset: [emnist, cifar10_features, cifar100_features]}
    dataset: {statistics: all_tasks}
  - when: {scenario: class_il}
    train: {epochs: 100, batch_size: 64}
  - when: {scenario: class_il, dataset: mnist}
    train: {epochs: 20}
  - when: {scenario: online}
    train: {epochs: 1, batch_size: 10}
  - when: {method: [owm, aop]}
    train: {momentum: 0.9}
  # The methods' own defaults for MNIST are for fewer epochs.
  # outputs/reference/tuning.md describes the search.
  - when: {method: owm, scenario: class_il, dataset: mnist}
    method: {alpha: 10.0}
    train: {lr: 0.02}
  - when: {method: aop, scenario: class_il, dataset: mnist}
    method: {alpha: 70.0}
    train: {lr: 0.008}
  # These were tuned at 4 epochs. For 100 epochs, alpha is multiplied by 25 and the rate divided.
  - when: {method: owm, scenario: class_il, dataset: emnist, scenario.classes_per_task: 1}
    method: {alpha: 1200.0}
    train: {lr: 0.0006}
  - when: {method: aop, scenario: class_il, dataset: emnist, scenario.classes_per_task: 1}
    method: {alpha: 900.0}
    train: {lr: 0.0016}
  - when: {method: owm, scenario: class_il, dataset: emnist, scenario.classes_per_task: 2}
    method: {alpha: 1200.0}
    train: {lr: 0.0006}
  - when: {method: aop, scenario: class_il, dataset: emnist, scenario.classes_per_task: 2}
    method: {alpha: 2500.0}
    train: {lr: 0.0006}
  - when: {method: owm, scenario: class_il, dataset: emnist, scenario.classes_per_task: 5}
    method: {alpha: 100.0}
    train: {lr: 0.0016}
  - when: {method: aop, scenario: class_il, dataset: emnist, scenario.classes_per_task: 5}
    method: {alpha: 100.0}
    train: {lr: 0.0016}
  - when: {method: owm, scenario: class_il, dataset: cifar10_features, scenario.classes_per_task: 1}
    method: {alpha: 400.0}
    train: {lr: 0.0006}
  - when: {method: aop, scenario: class_il, dataset: cifar10_features, scenario.classes_per_task: 1}
    method: {alpha: 300.0}
    train: {lr: 0.0016}
  - when: {method: owm, scenario: class_il, dataset: cifar10_features, scenario.classes_per_task: 2}
    method: {alpha: 150.0}
    train: {lr: 0.0006}
  - when: {method: aop, scenario: class_il, dataset: cifar10_features, scenario.classes_per_task: 2}
    method: {alpha: 300.0}
    train: {lr: 0.0006}
  - when: {method: owm, scenario: class_il, dataset: cifar100_features, scenario.classes_per_task: 1}
    method: {alpha: 1200.0}
    train: {lr: 0.0006}
  - when: {method: aop, scenario: class_il, dataset: cifar100_features, scenario.classes_per_task: 1}
    method: {alpha: 2500.0}
    train: {lr: 0.0016}
  - when: {method: owm, scenario: class_il, dataset: cifar100_features, scenario.classes_per_task: 2}
    method: {alpha: 1200.0}
    train: {lr: 0.0006}
  - when: {method: aop, scenario: class_il, dataset: cifar100_features, scenario.classes_per_task: 2}
    method: {alpha: 2500.0}
    train: {lr: 0.0006}
  - when: {method: owm, scenario: class_il, dataset: cifar100_features, scenario.classes_per_task: 5}
    method: {alpha: 300.0}
    train: {lr: 0.0006}
  - when: {method: aop, scenario: class_il, dataset: cifar100_features, scenario.classes_per_task: 5}
    method: {alpha: 900.0}
    train: {lr: 0.0006}
  - when: {method: rpsnet}
    method: {buffer_size: 4000}

# @package _global_
# Guo et al. 2022, "Training Details", for scenario=class_il or online. The paper tunes the rates
# and leaves the MLP's size open, so those come from each method's file unless a rule names them.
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
  # The methods' own MNIST defaults suit a shorter schedule. docs/tuning.md gives the search.
  - when: {method: owm, scenario: class_il, dataset: mnist}
    method: {alpha: 10.0}
    train: {lr: 0.02}
  - when: {method: aop, scenario: class_il, dataset: mnist}
    method: {alpha: 70.0}
    train: {lr: 0.008}
  # Tuned at 4 epochs, and stretched to 100: 25 times the alpha, and a 25th of the rate.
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

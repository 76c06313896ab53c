# @package _global_
# Train as in Table 1 of the CF-OGD paper (Lee et al. 2023).

# Where the paper is silent, the values follow the authors' code. The protocol covers dataset=mnist
# with scenario=task_il or permuted, and dataset=cifar100 with model=lenet.
defaults:
  - override /dataset: mnist

train: {epochs: 500, batch_size: 32, lr: 0.001, momentum: 0.0, drop_last: true}

rules:
  - when: {dataset: mnist}
    dataset: {pad_to: 32, mean: [0.1], std: [0.2752]}
    scenario: {train_per_class: 1000}
  - when: {model: mlp}
    model: {depth: 4, width: 100, bias: true, init: torch}
  - when: {scenario: permuted}
    scenario: {num_tasks: 15}
    train: {freeze_head: true}
  - when: {dataset: cifar100, scenario: task_il}
    scenario: {classes_per_task: 5}

  - when: {method: ewc}
    method: {fisher: batch_mean, strength: 10}
  - when: {method: ewc, dataset: mnist, scenario: task_il}
    method: {strength: 50}
  - when: {method: agem}
    method: {memory: per_task, buffer_size: 100, reference_size: all}

  - when: {method: cf_ogd, model.depth: [2, 3]}
    method: {distance: 0.2}
  - when: {method: cf_ogd, dataset: cifar100}
    method: {distance: 0.2}
  # The paper projects at every step. Projecting every 62 steps is faster, and it matched that at
  # depths 2 to 5, but not at depth 6. outputs/reference/tuning.md has the comparison.
  - when:
      method.solver: [symmetric, power]
      dataset: mnist
      scenario: task_il
      model.depth: [2, 3, 4, 5]
    method: {project_every: 62}
  - when: {method.solver: adam, scenario: permuted}
    method: {iterations: 2000}
  - when: {method.solver: adam, dataset: cifar100}
    method: {iterations: 2000, orthogonality_penalty: 10}

# The published values of the GPM paper. The docstring of ../papers/items.py describes the keys.
title: GPM (Saha et al. 2021)
about: >-
  GPM keeps a basis of each layer's earlier inputs, and removes the part of each update that lies in
  it. The published figures put it ahead of OWM and EWC, and put the later TRGP ahead of it.
headline:
  method: gpm
  rival: owm
  methods: [ewc, owm, gpm, trgp]
  problems:
    Permuted MNIST: [gpm_permuted, Permuted MNIST]
    Split CIFAR-100: [gpm_cifar100, Split CIFAR-100]
source: >-
  Saha, Garg and Roy, Gradient Projection Memory for Continual Learning, ICLR 2021, with the figures
  that Lin, Yang, Fan and Zhang collect in Table 1 of Beyond Not-Forgetting, NeurIPS 2022
year: 2021
seeds: 5
metric: average_accuracy

# These settings are from the authors' code, github.com/sahagobinda/GPM and github.com/LYang-666/TRGP.
rules:
  - fixed:
      optimizer.name: sgd
      optimizer.nesterov: false
      augment.name: none
      train.momentum: 0
      train.weight_decay: 0
      train.precision: float32
      train.head_lr: null
      train.clip_norm: null
      train.patience: null
      train.freeze_head: false
  - when: {method.name: [gpm, trgp]}
    fixed: {train.lr: 0.01}
  - when: {method.name: trgp}
    fixed: {method.region_size: 2}
    remark: is told the task
    gist: departs from its authors' code
    note: >-
      Our trgp departs from its authors' code. It lets the strongest new direction enter the basis,
      which an off-by-one in their code prevents, and collects a task's inputs with its scalings in
      place. The effect of this was not measured.

protocols:
  permuted:
    where:
      dataset.name: mnist
      scenario.name: permuted
      model.name: mlp
      model.depth: 2
      model.width: 100
    rules:
      - fixed:
          scenario.num_tasks: 10
          scenario.train_per_class: 5400
          schedule.name: constant
          model.bias: false
          train.epochs: 5
          train.batch_size: 10
      - when: {method.name: [gpm, trgp]}
        fixed:
          method.threshold: 0.99
          method.first_threshold: 0.95
          method.threshold_growth: [0, null]
          method.num_examples: 300
      - when: {method.name: trgp}
        fixed: {method.trust: 0.2}
      - when: {method.name: [kf_ogd, sgp, owm, ewc, si]}
        remark: tuned here
  cifar100:
    where:
      dataset.name: cifar100
      scenario.name: task_il
      scenario.classes_per_task: 10
      model.name: alexnet
    rules:
      - fixed: &plateau
          scenario.train_per_class: [500, null]
          schedule.name: plateau
          train.batch_size: 64
          train.validation_fraction: 0.05
      - fixed: {scenario.class_order: natural, model.width: 2048, train.epochs: 200}
        remark: tests with running statistics
      - when: {method.name: [gpm, trgp]}
        fixed: {method.threshold: 0.97, method.first_threshold: 0.97, method.threshold_growth: 0.003}
      - when: {method.name: kf_ogd}
        remark: tuned here
  superclass:
    where:
      dataset.name: cifar100
      scenario.name: task_il
      scenario.classes_per_task: 5
      model.name: superclass_lenet
    rules:
      - fixed: *plateau
      - fixed: {train.epochs: 50}
        remark: unscrambled images

items:
  gpm_permuted:
    title: "GPM, Permuted MNIST: ten tasks"
    protocol: permuted
    methods: [gpm, trgp, kf_ogd, sgp, owm, ewc, si]
    methods_as_rows: true
    note: >-
      The best figure in Table 1 of Lin et al. (2022) is CUBER's 97.25. CUBER is told which task a
      test image is from.
    rows:
      - name: Permuted MNIST
        values: [93.91 ± 0.16, 96.34 ± 0.11, null, null, 90.71 ± 0.11, 89.97 ± 0.57, null]
  gpm_cifar100:
    title: "GPM, Split CIFAR-100: ten tasks"
    protocol: cifar100
    methods: &projections [gpm, trgp, sgp, kf_ogd]
    methods_as_rows: true
    note: >-
      The best figure in Table 1 of Lin et al. (2022) is CUBER's 75.54. That is the best of this one
      table, and later papers may report more.
    rows:
      - {name: Split CIFAR-100, values: [72.48 ± 0.40, 74.46 ± 0.32, null, null]}
  gpm_superclass:
    title: "GPM, CIFAR-100 Superclass: twenty tasks"
    protocol: superclass
    methods: *projections
    methods_as_rows: true
    note: >-
      No published figure is given. The authors' loader reads each image's planes as interleaved
      pixels, so theirs are of scrambled images.
    rows: [{name: Superclass}]

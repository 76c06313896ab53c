# The published values of the DER paper. The docstring of ../papers/items.py describes the keys.
title: DER (Buzzega et al. 2020)
about: >-
  DER++ replays stored examples with their old logits as well as their labels. The paper finds that
  this beats plain replay, er, with a memory of the same size.
headline:
  method: derpp
  rival: er
  methods: [er, derpp]
  problems:
    Rotated MNIST with 200 stored images: [rotated_mnist, B=200]
    Rotated MNIST with 500 stored images: [rotated_mnist, B=500]
source: >-
  Buzzega, Boschini, Porrello, Abati and Calderara, Dark Experience for General Continual Learning,
  NeurIPS 2020, Table 2, as later papers quote it
year: 2020
seeds: 10
metric: average_accuracy

# These settings are from the authors' code, github.com/aimagelab/mammoth.
protocols:
  rotated:
    where:
      dataset.name: mnist
      scenario.name: rotated
      model.name: mlp
      model.depth: 2
      model.width: 100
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
          schedule.name: constant
          dataset.normalize: false
          scenario.num_tasks: [20, null]
          scenario.train_per_class: null
          scenario.angles: null
          train.epochs: 1
          train.batch_size: 128
      - when: {method.name: sgd}
        fixed: {train.lr: 0.2}
      - when: {method.name: si}
        fixed: {train.lr: 0.1, method.strength: 1, method.damping: 1}
      - when: {method.name: [er, derpp, er_ace]}
        fixed: {method.replay_size: 128}
      - when: {method.name: er} # Our loss is twice the authors', so our rate is half theirs.
        fixed: {train.lr: 0.1, method.replay_from: whole_memory}
      - when: {method.name: derpp, method.buffer_size: 200}
        fixed: {train.lr: 0.1, method.alpha: 1, method.beta: 0.5}
      - when: {method.name: derpp, method.buffer_size: 500}
        fixed: {train.lr: 0.2, method.alpha: 0.5, method.beta: 1}
      - when: {method.name: [kf_ogd, er_ace]}
        remark: tuned here

items:
  rotated_mnist:
    title: "DER, Rotated MNIST: twenty angles"
    protocol: rotated
    methods: [sgd, si, kf_ogd, er, derpp, er_ace]
    without_buffer: [sgd, si, kf_ogd]
    methods_as_rows: true
    note: B is the size of the replay memory. A method without one has a single published figure.
    rows:
      - name: B=200
        where: {method.buffer_size: 200}
        values: [67.66 ± 8.53, 71.91 ± 5.83, null, 85.01 ± 1.90, 90.43 ± 1.87, null]
      - name: B=500
        where: {method.buffer_size: 500}
        values: [null, null, null, 88.91 ± 1.44, 92.77 ± 1.05, null]

method:
  name: cf_ogd
  _target_: cl_runner.methods.ogd.CFOGD
  num_directions: 5
  solver: power
  iterations: 4
  distance: 0.5
  batch_size: 128
  project_every: 1
  solver_lr: 0.0001
  length_penalty: 10000.0
  orthogonality_penalty: 100.0
  patience: null
dataset:
  name: arrays
  path: /tmp/example/digits.npz
  pad_to: null
  normalize: true
  mean:
  - 0.1
  std:
  - 0.2
  backbone: null
  image_size: null
  channels_last: null
  test_fraction: 0.2
model:
  name: mlp
  _target_: cl_runner.models.MLP
  depth: 2
  width: 8
  bias: true
  init: torch
scenario:
  name: task_il
  classes_per_task: 2
  num_tasks: null
  train_per_class: null
  class_order: natural
train:
  epochs: 4
  batch_size: 16
  lr: 0.1
  momentum: 0.0
  drop_last: false
  freeze_head: false
fingerprints:
  dataset: b6482f1e5212e5b2
  method: null
  model: null
seed: 0
tune: false
higher_order_directions: null
device: cpu
threads: null
execution: auto
checkpoint_seconds: 60.0
output_dir: /tmp/example/cf_ogd
data_dir: /tmp/example/data
dry_run: false

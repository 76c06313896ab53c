defaults:
  - _self_
  - dataset_keys
  - dataset: mnist_sample
  - model: mlp
  - scenario: task_il
  - method: cf_ogd
  - optimizer: sgd
  - schedule: constant
  - augment: none
  - tracker: none
  - protocol: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# Here and in the groups, null takes the value that the method's file, or else the scenario's or
# the model's, lists under `suits`.
train:
  epochs: null
  batch_size: null
  lr: null
  momentum: null # for Adam, beta 1
  weight_decay: 0.0
  clip_norm: null # the greatest length of a gradient
  patience: null # epochs without a new least validation loss that end a task, at its best weights
  validation_fraction: 0.1 # of a task's training data, held out for patience and schedule=plateau
  precision: float32 # or bfloat16, for the forward passes of training
  drop_last: false # leave out each epoch's short last batch
  freeze_head: false # the output layer keeps its initial weights

seed: 0
tune: false # hold out 10% of the training data and score on that; the test set is never read
higher_order_directions: null # measure the higher-order error over this many random directions

# The keys below are no part of a run's identity.
device: auto # auto, cpu, cuda, cuda:1, ...
threads: null # CPU threads a job; null shares the cores among the jobs
execution: auto # auto, eager, traced, compiled or cuda_graph
checkpoint_seconds: 60
output_dir: outputs/runs
data_dir: ${oc.env:CL_DATA_DIR,${oc.env:XDG_CACHE_HOME,'~/.cache'}/cl_runner}
dry_run: false # list what is still to do, with estimates of time and memory

sweeps: null # for an experiment: a list of sweeps, each a line of overrides
rules: null # for a protocol: like `suits`, but they set any key that is not overridden

hydra:
  output_subdir: null
  job:
    chdir: false
  sweep:
    subdir: .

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

# Here and in the groups, null is filled by the `rules` of the method's file, or else of the
# scenario's or the model's. docs/sweeps.md gives the precedence.
train:
  epochs: null
  batch_size: null
  lr: null
  head_lr: null # a rate of its own for the output layer, as a new head on a pretrained model needs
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

hydra:
  output_subdir: null
  job:
    chdir: false
  # A run's folder lies in this one, and is named by its settings.
  run:
    dir: ${output_dir}
  sweep:
    dir: ${hydra.run.dir}
  help:
    template: |
      usage: cl-runner [FLAGS] [KEY=VALUE ...]

      Continual learning by orthogonal projection.

        cl-runner                                             CF-OGD on the embedded sample of MNIST
        cl-runner method=sgd,cf_ogd model.width=20 seed=0,1   a sweep; repeat it to resume
        cl-runner experiment=cfogd_table2 dry_run=true        what a paper's table would cost
        cl-runner hydra/launcher=parallel ...                 a job on every core
        cl-runner method=owm scenario=online --cfg            every setting of a run
        cl-report outputs/runs                                tables and figures

      Choices, as in method=owm:

      $APP_CONFIG_GROUPS
      Of Hydra's flags, --config-dir adds a folder of your own configs and their code, and
      --hydra-help lists the others.

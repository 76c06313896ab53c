# Written into each run's folder. See them all with: tensorboard --logdir outputs/runs
_target_: cl_runner.experiment.tracking.TensorBoard
name: tensorboard

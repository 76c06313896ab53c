_target_: cl_runner.experiment.tracking.WeightsAndBiases
name: wandb
project: cl_runner
entity: null # your account's default
mode: null # online or offline; null leaves it to WANDB_MODE

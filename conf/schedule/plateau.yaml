# Goes by the loss on train.validation_fraction of the task, and restores the best epoch's weights.
_target_: cl_runner.training.schedules.Plateau
name: plateau
patience: 6 # epochs without a new least loss
factor: 0.5 # then multiplies the rate
stop_below: 1.0e-5 # a rate that ends the task

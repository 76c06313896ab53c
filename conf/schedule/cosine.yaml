# From train.lr down to 0, over each task's steps.
_target_: cl_runner.training.schedules.cosine
name: cosine
warmup: 0.0 # the share of the steps in which the rate first rises to train.lr

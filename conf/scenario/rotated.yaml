# Every task has all classes, turned by an angle of its own. One head serves all.
_target_: cl_runner.scenarios.Rotated
name: rotated
num_tasks: null # 20, or one for each of the angles
train_per_class: null # all
angles: null # a list of degrees; null draws each from 0 to 180, by the seed
rules:
  - train: {epochs: 1, batch_size: 32, lr: 0.05, momentum: 0.0}

# The data name the tasks: a task column or array, or top-level folders. One head serves all.
_target_: cl_runner.scenarios.DomainIncremental
name: domain_il
num_tasks: null # all
train_per_class: null # all
task_order: natural # natural, shuffled, or a list of tasks
rules:
  - train: {epochs: 5, batch_size: 32, lr: 0.05, momentum: 0.0}

# The classes are split into tasks, each with a head of its own. The task is known at test time.
_target_: cl_runner.scenarios.TaskIncremental
name: task_il
classes_per_task: 2 # or a list whose last value repeats; null follows the tasks that the data name
num_tasks: null # all that the classes give
train_per_class: null # all
class_order: natural # natural, shuffled, or a list of classes
rules:
  - train: {epochs: 10, batch_size: 32, lr: 0.05, momentum: 0.0}

_target_: cl_runner.methods.icarl.ICaRL
name: icarl
buffer_size: 2000 # exemplars in all
weight_decay: 0.001
lr_milestones: [0.7, 0.9] # shares of a task's steps
lr_factor: 0.2 # multiplies the rate at each
rules:
  - train: {lr: 0.02, momentum: 0.9}
  - ignores: [scenario.loss_over] # it defines its own loss

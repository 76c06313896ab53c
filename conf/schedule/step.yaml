_target_: cl_runner.training.schedules.step
name: step
milestones: [0.5, 0.75] # shares of a task's steps
factor: 0.1 # multiplies the rate at each

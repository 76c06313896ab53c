_target_: cl_runner.methods.rpsnet.RPSnet
name: rpsnet
modules: 8 # M, in each hidden layer
skips: null # a connection around each hidden layer but the first
candidates: 4 # paths trained at each switch
tasks_per_path: null # J
strength: null # gamma, by which the weight of distillation grows with each task
temperature: 2.0
buffer_size: 2000 # examples in all, those held out included
memory_repeats: 1 # how often each stored example comes in an epoch
validation_fraction: 0.1 # the share of the buffer that chooses the epoch and the path
lr_milestones: [0.6, 0.8] # shares of a fit's steps
lr_factor: 0.5 # multiplies the rate at each
rules:
  - method: {skips: true, tasks_per_path: 2, strength: 2.5}
    train: {lr: 0.001, momentum: 0.9} # of Adam
  - when: {model: mlp}
    method: {skips: false, tasks_per_path: 1, strength: 0.3}
  - ignores: [scenario.loss_over] # it defines its own loss

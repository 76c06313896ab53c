_target_: cl_runner.methods.inflora.InfLoRA
name: inflora
rank: 10 # of each task's branch
threshold: 0.95 # the protected share of a layer's input energy, which rises towards 1 over the tasks
layers: null # ends of layers' names, as in [query,value]; null: keys and values, or else all hidden layers
num_examples: 300 # a task
rules:
  - ignores: [scenario.loss_over] # its loss is over the task's own classes

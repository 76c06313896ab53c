_target_: cl_runner.methods.gpm.GPM
name: gpm
threshold: 0.99 # the share of a layer's input energy that is protected
first_threshold: 0.95 # the same for the first layer
threshold_growth: null # added to both with each task
num_examples: 300 # a task

_target_: cl_runner.methods.sgp.SGP
name: sgp
alpha: 10.0 # more brings each direction's importance nearer to 1, which is gpm
threshold: 0.99 # the share of a layer's input energy that is protected
first_threshold: 0.95 # the same for the first layer
threshold_growth: 0.0 # added to both with each task
num_examples: 300 # a task

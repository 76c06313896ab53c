_target_: cl_runner.methods.trgp.TRGP
name: trgp
trust: 0.5 # an old task's basis must hold more than this share of the new gradient's length
region_size: 2 # the most old tasks that a layer rescales
threshold: 0.99 # the share of a layer's input energy that is protected
first_threshold: 0.95 # the same for the first layer
threshold_growth: 0.0 # added to both with each task
num_examples: 300 # a task

_target_: cl_runner.methods.ogd.PCAOGD
name: pca_ogd
num_directions: 100 # a task
max_examples: 10000 # a larger task is sampled
running_sums: null # true decomposes running sums of the gradients, as the CF-OGD authors' code does
project_every: 1 # above 1 is an approximation

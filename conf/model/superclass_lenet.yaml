_target_: cl_runner.models.SuperclassLeNet
name: superclass_lenet
widths: [800, 500] # of the hidden linear layers

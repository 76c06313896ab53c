_target_: cl_runner.models.AlexNet
name: alexnet
width: 2048 # of the two linear layers

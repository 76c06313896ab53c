_target_: cl_runner.models.ResNet18
name: resnet18
width: 64 # channels of the first stage; 20 gives the reduced ResNet-18 of GEM and GPM

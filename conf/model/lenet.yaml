_target_: cl_runner.models.LeNet
name: lenet
width: 200
freeze_convolutions: null # after the first task, with their BatchNorm statistics
rules:
  - model: {freeze_convolutions: true}
  - when: {method: [joint, gdumb]} # these train on old and new classes alike
    model: {freeze_convolutions: false}

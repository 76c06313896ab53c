_target_: cl_runner.methods.rls.RLS
name: rls
num_features: 5000 # random ReLU features; 0 takes the inputs as they are
ridge: 100.0
rules:
  - ignores: [model, train, scenario.loss_over] # it brings its own network, and takes no steps

_target_: cl_runner.models.MLP
name: mlp
depth: null # hidden layers
width: null
bias: null
init: null # torch (PyTorch's default) or xavier
rules:
  - model: {depth: 2, width: 400, bias: true, init: torch}
  - when: {scenario: [task_il, permuted, rotated, domain_il]}
    model: {depth: 4, width: 100}

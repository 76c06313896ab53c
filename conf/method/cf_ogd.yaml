_target_: cl_runner.methods.ogd.CFOGD
name: cf_ogd
num_directions: 100 # a task
solver: power # or adam, the paper's Algorithm 1
iterations: null
distance: 0.5 # l, the length of a perturbation
batch_size: 128
project_every: 1 # above 1 is an approximation
# For solver=adam alone:
solver_lr: 1.0e-4
length_penalty: 10000.0 # lambda 1
orthogonality_penalty: 100.0 # lambda 2
patience: null # stop once the loss has stayed within 5% for this many iterations
rules:
  - method: {iterations: 60}
  - when: {method.solver: adam}
    method: {iterations: 5000}
  - when: {method.solver: power}
    ignores: [method.solver_lr, method.length_penalty, method.orthogonality_penalty, method.patience]

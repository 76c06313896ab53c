# CF-OGD searches for the directions that change old logits most, and avoids them.
_target_: cl_runner.methods.ogd.CFOGD
name: cf_ogd
num_directions: 100
solver: symmetric
iterations: null
distance: 0.5
batch_size: 128
project_every: 1
solver_lr: 1.0e-4
length_penalty: 10000.0
orthogonality_penalty: 100.0
patience: null
search_ranges: {method.distance: [0.1, 2]}
rules:
  - method: {iterations: 60}
  - when: {method.solver: adam}
    method: {iterations: 5000}
  - when: {method.solver: [symmetric, power]}
    ignores: [method.solver_lr, method.length_penalty, method.orthogonality_penalty, method.patience]

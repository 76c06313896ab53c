_target_: cl_runner.methods.gss.GSS
name: gss
buffer_size: 500
replay_size: 10 # examples from memory in a step
iterations: 1 # pairs of steps, one on the incoming batch and one on the memory
comparisons: 10 # memory batches whose gradients an example's is compared with
comparison_size: 10 # examples in each
rules:
  - when: {scenario: online}
    train: {lr: 0.03, momentum: 0.0}
  - when: {scenario: online, dataset: mnist}
    train: {lr: 0.1}
  - when: {scenario: online, dataset: cifar10_features}
    train: {lr: 0.003}
  - when: {scenario: online, dataset: cifar100_features}
    train: {lr: 0.1}

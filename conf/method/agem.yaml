_target_: cl_runner.methods.agem.AGEM
name: agem
memory: null # per_task or reservoir
buffer_size: null # for each task with per_task, in all with reservoir
reference_size: null # examples behind the reference gradient; all takes the whole memory
rules:
  - method: {memory: per_task, buffer_size: 100, reference_size: all}
  - when: {scenario: online}
    method: {memory: reservoir, buffer_size: 500, reference_size: 128}
    train: {lr: 0.003, momentum: 0.0}
  - when: {scenario: online, dataset: mnist} # the best rate falls as the stream grows
    method: {reference_size: 512}
    train: {lr: 0.0005}
  - when: {scenario: online, dataset: cifar10_features}
    method: {reference_size: 512}
    train: {lr: 0.01}
  - when: {scenario: online, dataset: cifar100_features}
    method: {reference_size: 512}
    train: {lr: 0.001}

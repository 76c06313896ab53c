_target_: cl_runner.methods.gdumb.GDumb
name: gdumb
buffer_size: 500
epochs: 32 # over the memory, after every task; a power of 2 ends at the lowest rate
batch_size: 16
anneal: true # cosines with warm restarts, from train.lr down; false keeps it constant
cutmix: null # the probability that a batch is mixed
clip_norm: 10.0
rules:
  - method: {cutmix: 0.5}
    train: {lr: 0.05, momentum: 0.9}
  - when: {dataset: mnist, method.buffer_size: 100}
    method: {cutmix: 0}
    train: {lr: 0.01}
  - when: {scenario: online, dataset: [cifar10_features, cifar100_features]}
    train: {lr: 0.005}
  - ignores: [train.epochs, train.batch_size] # it has its own, above
  - when: {model: transformer}
    method: {cutmix: 0}

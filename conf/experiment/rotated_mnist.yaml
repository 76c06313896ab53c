# @package _global_
# Run the Rotated MNIST benchmark of Buzzega et al. 2020.

# outputs/reference/tuning.md says how each method was tuned.
defaults:
  - override /dataset: mnist
  - override /scenario: rotated

dataset: {normalize: false}
scenario: {num_tasks: 20}
model: {depth: 2, width: 100, bias: true, init: xavier}
train: {epochs: 1, batch_size: 128, lr: 0.2, momentum: 0.0}
er: {replay_size: 128, replay_from: whole_memory}
derpp: {replay_size: 128}
er_ace: {replay_size: 128}
kf_ogd: {tolerance: 0.3}

rules:
  # The authors use a rate of 0.2 on the mean loss of the new and the replayed batch together.
  # Our ER adds the two batches' means, so it needs half that rate.
  - when: {method: er}
    train: {lr: 0.1}
  - when: {method: derpp, method.buffer_size: 200}
    method: {alpha: 1.0, beta: 0.5}
    train: {lr: 0.1}
  - when: {method: derpp, method.buffer_size: 500}
    method: {alpha: 0.5, beta: 1.0}
  - when: {method: si}
    train: {lr: 0.1}

sweeps:
  - seed=range(10) method=sgd,si,kf_ogd,er,derpp,er_ace method.buffer_size=200,500

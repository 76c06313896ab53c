_target_: noisy.Noisy
levels: [0.0, 0.3, 0.6]
rules:
  - train: {epochs: 5, batch_size: 32, lr: 0.05, momentum: 0.0}

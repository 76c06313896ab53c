# PGMA generates part of the output layer for each input, and replays generated data.
_target_: cl_runner.methods.pgma.PGMA
name: pgma
code_size: 32
autoencoder: dense
autoencoder_widths: [256]
generated_units: 80
generators: 8
generator_widths: [32, 32]
generator_dropout: 0.3
solver_dropout: 0.2
pool_size: 10000
replay_size: 64
autoencoder_steps: 2
first_reconstruction: 0.005
reconstruction: 0.025
cycle: 0.01
encoder_retention: 1.0
solver_retention: 0.01
rules:
  - train: {lr: 0.001, momentum: 0.5} # These are for Adam.

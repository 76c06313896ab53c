_target_: cl_runner.methods.pgma.PGMA
name: pgma
# docs/batch-baselines.md gives the authors' sizes and weights.
code_size: 32
autoencoder: dense # or convolutional
autoencoder_widths: [256] # of the encoder; the decoder has them in reverse
generated_units: 80 # last hidden units whose output weights are generated
generators: 8
generator_widths: [32, 32]
generator_dropout: 0.3
solver_dropout: 0.2
pool_size: 10000 # samples generated at the start of a task
replay_size: 64 # of them in a step
autoencoder_steps: 2 # for each step of the solver
first_reconstruction: 0.005 # weight of the squared error in the first task
reconstruction: 0.025 # and in later tasks, times the number of tasks
cycle: 0.01 # holds the decoder to its old samples, and the encoder to their codes
encoder_retention: 1.0 # holds the encoder to its old outputs
solver_retention: 0.01 # holds the solver to its old activations, times the number of tasks
rules:
  - train: {lr: 0.001, momentum: 0.5} # of Adam

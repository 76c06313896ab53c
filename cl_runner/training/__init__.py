"""The minibatch loop, its optimizers, its checkpoints and the memory budget."""

"""Write a trained model as a file that runs without cl_runner.

The file computes a batch of any size in one pass. inputs.py describes the inputs that it takes for
each kind of data. writing.py keeps it only if it gives the model's own scores on made-up batches.
"""

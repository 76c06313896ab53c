# Loads your own arrays from the .npz or .pt file that dataset.path names.

#   numpy.savez("mine.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
#   cl-runner dataset=arrays dataset.path=mine.npz
#
# File: A .pt file holds a dict of tensors, a pair (x, y), or {"train": (x, y), "test": (x, y)}.
#   Pickled objects are refused. The arrays must fit in the free memory twice.
# Keys: The inputs are named x, images, data, features, embeddings or inputs, and the labels y,
#   labels or targets. A name stands alone, or is joined to train, test or val in any case and
#   order, as in X_train, train_images or trainX. val is used only if there is no test.
# Inputs: They are features (N, D), strings (N,), or images (N, H, W), (N, C, H, W) or (N, H, W, C).
#   All examples have one shape, and the model gets them as float32.
# Values: uint8 is divided by 255, and so are other images that lie in 0 to 255 and exceed 2. uint16
#   images beyond that are divided by their range. Other values are kept, until they are
#   standardised. Test inputs on another scale than the training inputs are refused.
# Labels: They are strings or whole numbers from any start, as a vector, a column or one-hot rows.
#   Classes are sorted, numerically if all labels are numbers.
# Tasks: An optional array named task or task_id, joined to train or test like the others, gives
#   each example's task as a number or a name.
name: arrays

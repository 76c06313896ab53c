_target_: blobs.blobs
num_classes: 6
spread: 0.5

_target_: cl_runner.training.augmentation.CropFlip
name: crop_flip
padding: null # pixels; null is an eighth of the image's side, so 4 for CIFAR

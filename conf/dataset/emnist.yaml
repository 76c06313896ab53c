# The balanced split of EMNIST has handwritten digits and letters in 47 classes.

# It has 112,800 training and 18,800 test images of 28×28 pixels, which are turned upright here.
# EMNIST is by Cohen, Afshar, Tapson and van Schaik (2017), from NIST Special Database 19.
name: emnist

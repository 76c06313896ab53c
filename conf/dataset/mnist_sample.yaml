# This sample of MNIST has 6,000 digits and needs no download.

# They are the first 500 training and the first 100 test images of each digit, in MNIST's own order.
# MNIST is by Yann LeCun, Corinna Cortes and Christopher Burges, from NIST's data.
name: mnist_sample
mean: [0.1307]
std: [0.3081]

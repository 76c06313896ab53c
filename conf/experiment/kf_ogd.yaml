# @package _global_
# Run KF-OGD on the benchmarks of Lee et al. 2023.
defaults:
  - override /protocol: cfogd

sweeps:
  - seed=range(8) method=kf_ogd
  - seed=range(8) method=kf_ogd model.depth=6 model.width=20
  - seed=range(3) method=kf_ogd scenario=permuted
  - seed=0 method=kf_ogd dataset=cifar100 model=lenet
  - seed=0 method=kf_ogd dataset=cifar100 model=lenet model.freeze_convolutions=false train.epochs=50 train.lr=0.01 method.tolerance=0.03,3
  - seed=range(3) method=kf_ogd model.depth=2,3,4,5,6 model.width=20,40,60,80,100

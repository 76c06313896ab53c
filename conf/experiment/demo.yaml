# @package _global_
# What `make run` shows: forgetting and its cure, on the embedded sample and small networks.
sweeps:
  - method=sgd,ogd,pca_ogd,cf_ogd,kf_ogd model.depth=2,4 model.width=10,20 method.num_directions=50 method.iterations=20
  - method=sgd,owm,aop scenario=online model.depth=1 model.width=200

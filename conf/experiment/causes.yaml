# @package _global_
# Runs that test a suspected cause of a difference from the papers. docs/results.md reads them.
sweeps:
  # AOP's rule as printed, at the paper's rates.
  - seed=range(3) protocol=aop scenario=online method=aop method.alpha=1 method.timing=eq11 train.lr=0.03
  - seed=range(3) protocol=aop scenario.classes_per_task=1 method=aop method.alpha=1 method.timing=eq11 train.lr=0.5
  # The rule of its code. That has no batch script for MNIST, so ten tasks take the paper's rate.
  - seed=range(3) protocol=aop scenario=online method=aop method.alpha=1 method.alpha_rule=released train.lr=0.04
  - seed=range(3) protocol=aop scenario.classes_per_task=1 method=aop method.alpha=1 method.alpha_rule=released train.lr=0.5
  # AOP and replay, each on the other's network.
  - seed=range(3) protocol=aop scenario=online method=aop model.width=400
  - seed=range(3) protocol=aop scenario=online method=er,mir,gdumb method.buffer_size=1000 model.width=1000
  # Both rules on one network, with the classes and epochs of the authors' script.
  - seed=0 protocol=aop dataset=cifar10 scenario.classes_per_task=1 model=aop_cnn method=owm,aop train.epochs=25
  - seed=range(3) protocol=cfogd method=pca_ogd method.running_sums=true

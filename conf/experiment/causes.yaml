# @package _global_
# Test the suspected causes of differences between our results and the papers'.

# outputs/reference/differences.md discusses these runs.
sweeps:
  # These use AOP's rule for alpha as the paper prints it, and the paper's learning rates.
  - seed=range(3) protocol=aop scenario=online method=aop method.alpha=1 method.timing=eq11 train.lr=0.03
  - seed=range(3) protocol=aop scenario.classes_per_task=1 method=aop method.alpha=1 method.timing=eq11 train.lr=0.5
  # These use the rule of the authors' code. That code has no script for batch learning on MNIST,
  # so the run with ten tasks takes the paper's learning rate.
  - seed=range(3) protocol=aop scenario=online method=aop method.alpha=1 method.alpha_rule=released train.lr=0.04
  - seed=range(3) protocol=aop scenario.classes_per_task=1 method=aop method.alpha=1 method.alpha_rule=released train.lr=0.5
  # These give AOP the network of the replay methods, and the replay methods AOP's network.
  - seed=range(3) protocol=aop scenario=online method=aop model.width=400
  - seed=range(3) protocol=aop scenario=online method=er,mir,gdumb method.buffer_size=1000 model.width=1000
  # This runs OWM and AOP on the same network, with the classes and epochs of the authors' script.
  - seed=0 protocol=aop dataset=cifar10,cifar100 scenario.classes_per_task=1 model=aop_cnn method=owm,aop train.epochs=25
  # This runs PCA-OGD on running sums of the gradients.
  - seed=range(3) protocol=cfogd method=pca_ogd method.running_sums=true

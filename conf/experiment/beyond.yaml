# @package _global_
# Run tuned methods that store no examples on the CF-OGD and AOP papers' problems.

# outputs/reference/tuning.md says how each method was tuned.
sweeps:
  - seed=range(8) protocol=cfogd method=sgd train.epochs=3 train.lr=0.01
  - seed=range(3) protocol=cfogd method=lwf method.strength=4
  - seed=range(3) protocol=cfogd method=gpm
  - seed=range(3) protocol=cfogd method=owm method.alpha_rule=constant method.alpha=300 train.lr=0.005
  - seed=range(8) protocol=cfogd model.depth=6 model.width=20 method=sgd train.epochs=3 train.lr=0.1
  - seed=range(3) protocol=cfogd model.depth=6 model.width=20 method=lwf method.strength=4
  - seed=range(3) protocol=cfogd model.depth=6 model.width=20 method=gpm method.threshold=0.999
  - seed=range(3) protocol=cfogd model.depth=6 model.width=20 method=owm method.alpha_rule=constant method.alpha=30 train.lr=0.005
  - seed=range(3) protocol=cfogd scenario=permuted method=sgd train.epochs=1 train.lr=0.05
  - seed=range(3) protocol=cfogd scenario=permuted method=gpm method.first_threshold=0.9 method.threshold=0.999
  - seed=range(3) protocol=aop scenario.classes_per_task=1 method=rls method.num_features=8000 method.ridge=30
  - seed=range(3) protocol=aop scenario=online method=rls method.num_features=8000 method.ridge=30

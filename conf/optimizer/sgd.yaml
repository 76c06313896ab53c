# Every optimizer gets train.lr, train.momentum and train.weight_decay, and is new in each fit.
_target_: torch.optim.SGD
name: sgd
nesterov: false

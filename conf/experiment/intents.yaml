# @package _global_
# Train the text encoder MiniLM on the ten domains of CLINC150, one after another.

# docs/data.md says how to make clinc150.csv.
# outputs/reference/tuning.md says how each method was tuned.
defaults:
  - override /dataset: table
  - override /model: transformer

dataset: {path: clinc150.csv}
scenario: {classes_per_task: null, train_per_class: 50} # CLINC150's "small" variant has 50.
train: {epochs: 1, batch_size: 16}
er: {replay_size: 16}
kf_ogd: {num_examples: 300} # GPM and InfLoRA use the same number.

rules:
  - when: {optimizer: adamw}
    train: {head_lr: 0.01}
  - when: {optimizer: adamw, method: sgd}
    train: {lr: 1.0e-5}
  - when: {optimizer: adamw, method: sgd, scenario: class_il}
    train: {lr: 3.0e-6}
  - when: {optimizer: adamw, method: gpm, scenario: class_il}
    train: {lr: 3.0e-4}
  - when: {optimizer: adamw, method: er}
    train: {lr: 3.0e-5}
  - when: {scenario: task_il, method: kf_ogd}
    method: {tolerance: 3.0}

sweeps:
  - scenario=task_il,class_il method=ncm,rls
  - scenario=task_il,class_il method=sgd,er,gpm,inflora,kf_ogd optimizer=adamw

_target_: cl_runner.methods.kf_ogd.KFOGD
name: kf_ogd
tolerance: null # alpha over the mean importance: less forgets less, and more learns faster
hard: false # bar the directions above alpha, and pass the others whole
floor: null # importance added to every output direction, over their mean
rank: null # eigenvectors kept of a long side; null: fewer for a larger model
num_examples: 2000 # a task
rules: # docs/kf-ogd.md gives the search
  - method: {tolerance: 0.03, floor: 0.0}
  # The old tasks' logits say nothing of the classes to come, which only the floor holds down.
  - when: {scenario: [class_il, online]}
    method: {tolerance: 0.3, floor: 30.0}
    model: {depth: 1, width: 400}
    train: {lr: 0.05, momentum: 0.0}
  - when: {scenario: class_il}
    train: {epochs: 10}
  - when: {scenario: class_il, dataset: mnist}
    train: {epochs: 1}
  - when: {scenario: online, dataset: mnist}
    train: {lr: 0.01}

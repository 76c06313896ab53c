# The published values of the CF-OGD paper. The docstring of ../papers/items.py describes the keys.
title: CF-OGD (Lee et al. 2023)
about: >-
  CF-OGD keeps each update away from the directions that change the earlier tasks' outputs most. The
  paper finds that it forgets less than OGD and PCA-OGD, above all in deep networks.
headline:
  method: cf_ogd
  rival: pca_ogd
  methods: [sgd, ogd, pca_ogd, cf_ogd]
  problems:
    Split MNIST: [cfogd_table5, Split MNIST]
    Permuted MNIST: [cfogd_table5, Permuted MNIST]
    Split CIFAR-100: [cfogd_table5, Split CIFAR-100]
source: >-
  Lee, Nakamura, Tak and Hong, A Continual Learning Algorithm Based on Orthogonal Gradient Descent
  Beyond Neural Tangent Kernel Regime, IEEE Access, 2023, doi:10.1109/ACCESS.2023.3303869
year: 2023
seeds: 8
metric: average_accuracy # Eq. 23

# These settings are from the paper's Table 1 and Section V. Padding, drop_last, freeze_head and the
# forms of EWC and A-GEM are from the authors' code, github.com/rechido/cf_loss_ogd.
rules:
  - fixed:
      optimizer.name: sgd
      optimizer.nesterov: false
      schedule.name: constant
      augment.name: none
      train.weight_decay: 0
      train.precision: float32
      train.head_lr: null
      train.clip_norm: null
      train.patience: null
      train.epochs: 500
      train.batch_size: 32
      train.lr: 0.001
      train.momentum: 0
      train.drop_last: true
      train.freeze_head: false
  - when: {dataset.name: mnist}
    fixed: {dataset.pad_to: 32, scenario.train_per_class: 1000, model.bias: true, model.init: torch}
  - when: {scenario.name: task_il}
    fixed: {scenario.class_order: natural}
  - when: {method.name: [ogd, pca_ogd, cf_ogd]}
    fixed: {method.num_directions: 100}
  - when: {method.name: ogd}
    fixed: {method.logits: true_class}
  - when: {method.name: ewc}
    fixed: {method.fisher: batch_mean, method.strength: 10}
  - when: {method.name: agem}
    fixed: {method.memory: per_task, method.buffer_size: 100, method.reference_size: all}
  - when: {method.name: cf_ogd}
    fixed: {method.batch_size: 128, method.distance: 0.5}
  - when: {method.solver: adam}
    fixed:
      method.iterations: 2000
      method.patience: null
      method.solver_lr: 0.0001
      method.length_penalty: 10000
      method.orthogonality_penalty: 100
  - when: {dataset.backbone: {other_than: [null]}}
    label: other features
  - when: {method.solver: [symmetric, power]}
    remark: our solver
  - when: {method.running_sums: true}
    remark: running sums, as in the authors' code

protocols:
  split_mnist:
    where:
      dataset.name: mnist
      scenario.name: task_il
      scenario.classes_per_task: 2
      model.name: mlp
      model.depth: 4
      model.width: 100
    rules:
      - {when: {method.project_every: 62}, remark: projects once an epoch}
      - &kf_ogd_tuning
        when: {method.name: kf_ogd}
        note: >-
          The default of kf_ogd was tuned on these very MNIST problems. Its stored search came after
          that default was set, so it confirms the default and did not choose it.
      # Other distances and batch sizes are points of Figure 1, not failed tries at Table 2.
      - when: {method.name: cf_ogd}
        where: {method.distance: 0.5, method.batch_size: 128}
      - when: {method.name: cf_ogd, model.depth: [2, 3]}
        where: {method.distance: [0.2, 0.5]}
        fixed: {method.distance: 0.2} # Figure 1 finds this distance best at these depths.
      - when: {method.solver: adam}
        fixed: {method.iterations: 5000}
      - when: {method.name: pca_ogd}
        fixed: {method.max_examples: {at_least: 2000}}
      - when: {method.name: ewc}
        fixed: {method.strength: 50}
  permuted_mnist:
    where:
      dataset.name: mnist
      scenario.name: permuted
      scenario.num_tasks: {other_than: [1, 8]} # Those runs belong to Figures 4 and 6.
      model.name: mlp
      model.depth: 4
      model.width: 100
    rules:
      - {when: {method.project_every: 312}, remark: projects once an epoch}
      - *kf_ogd_tuning
      - fixed: {scenario.num_tasks: 15, train.freeze_head: true}
      - when: {method.name: pca_ogd}
        fixed: {method.max_examples: {at_least: 10000}}
  split_cifar100:
    where:
      dataset.name: cifar100
      scenario.name: task_il
      scenario.classes_per_task: 5
      model.name: lenet
    rules:
      - {when: {method.project_every: 390}, remark: projects every fifth epoch}
      - when: {model.freeze_convolutions: true}
        gist: frozen BatchNorm
        note: >-
          On Split CIFAR-100 we freeze BatchNorm's statistics with the convolutions, and the authors
          let them drift. So judge each difference from the paper against that of sgd.
      - fixed:
          scenario.train_per_class: [500, null]
          model.width: 200
          model.freeze_convolutions: true
      - when: {method.name: cf_ogd}
        fixed: {method.distance: 0.2}
      - when: {method.solver: adam}
        fixed: {method.orthogonality_penalty: 10}
      - when: {method.name: pca_ogd}
        fixed: {method.max_examples: {at_least: 2500}}

items:
  cfogd_table2:
    title: "CF-OGD Table 2: final accuracy on Split MNIST"
    protocol: split_mnist
    methods: &projections [sgd, ogd, pca_ogd, cf_ogd]
    rows:
      - {task: 1, values: [56.26 ± 9.55, 73.40 ± 16.20, 85.67 ± 16.54, 92.02 ± 5.14]}
      - {task: 2, values: [44.63 ± 1.71, 49.08 ± 11.63, 58.61 ± 14.75, 86.23 ± 4.32]}
      - {task: 3, values: [89.86 ± 1.93, 89.51 ± 11.20, 94.36 ± 2.37, 97.59 ± 1.09]}
      - {task: 4, values: [94.35 ± 1.48, 96.67 ± 2.84, 98.69 ± 0.56, 98.71 ± 0.38]}
      - {task: 5, values: [97.94 ± 0.17, 97.99 ± 0.27, 98.01 ± 0.22, 97.84 ± 0.19]}
      - {name: Average, values: [76.61 ± 2.21, 81.33 ± 6.82, 87.07 ± 1.85, 94.48 ± 1.10]}
  cfogd_table3:
    title: "CF-OGD Table 3: final accuracy on Permuted MNIST"
    protocol: permuted_mnist
    methods: *projections
    rows:
      - {task: 1, values: [35.41 ± 3.34, 6.38 ± 1.92, 6.28 ± 2.63, 37.18 ± 6.41]}
      - {task: 2, values: [44.62 ± 7.36, 23.22 ± 6.91, 22.32 ± 7.39, 63.87 ± 4.24]}
      - {task: 3, values: [47.63 ± 8.01, 36.44 ± 9.38, 38.66 ± 5.79, 69.38 ± 7.08]}
      - {task: 4, values: [48.31 ± 5.92, 47.07 ± 6.50, 47.08 ± 3.55, 73.42 ± 4.92]}
      - {task: 5, values: [55.57 ± 4.72, 57.24 ± 6.72, 60.27 ± 6.32, 76.44 ± 4.67]}
      - {task: 6, values: [55.36 ± 7.71, 62.56 ± 3.56, 63.46 ± 6.11, 77.40 ± 1.87]}
      - {task: 7, values: [57.88 ± 3.91, 67.59 ± 2.41, 74.00 ± 4.52, 80.52 ± 2.91]}
      - {task: 8, values: [65.23 ± 3.72, 75.27 ± 3.94, 76.36 ± 2.90, 84.30 ± 1.42]}
      - {task: 9, values: [70.28 ± 6.78, 79.83 ± 2.38, 80.88 ± 2.58, 86.34 ± 1.43]}
      - {task: 10, values: [72.07 ± 8.05, 82.11 ± 3.11, 84.40 ± 1.41, 87.95 ± 0.90]}
      - {task: 11, values: [78.90 ± 3.10, 86.37 ± 1.24, 86.62 ± 0.93, 89.04 ± 1.13]}
      - {task: 12, values: [84.71 ± 2.83, 88.96 ± 0.92, 90.23 ± 0.58, 91.29 ± 0.79]}
      - {task: 13, values: [88.35 ± 1.15, 90.56 ± 0.58, 91.28 ± 0.41, 92.10 ± 0.21]}
      - {task: 14, values: [90.87 ± 0.83, 92.45 ± 0.28, 92.74 ± 0.20, 93.35 ± 0.29]}
      - {task: 15, values: [93.65 ± 0.15, 93.78 ± 0.17, 93.82 ± 0.29, 94.34 ± 0.18]}
      - {name: Average, values: [65.92 ± 1.76, 65.99 ± 2.01, 67.23 ± 1.59, 79.79 ± 1.31]}
  cfogd_table4:
    title: "CF-OGD Table 4: final accuracy on Split CIFAR-100"
    protocol: split_cifar100
    methods: *projections
    rows:
      - {task: 1, values: [66.17 ± 4.78, 73.50 ± 1.26, 71.60 ± 1.97, 73.20 ± 1.59]}
      - {task: 2, values: [65.40 ± 7.02, 71.58 ± 3.78, 71.82 ± 2.21, 74.88 ± 1.98]}
      - {task: 3, values: [68.70 ± 3.44, 72.67 ± 1.67, 72.20 ± 1.78, 72.62 ± 1.41]}
      - {task: 4, values: [60.73 ± 5.06, 66.95 ± 1.82, 67.18 ± 1.30, 67.38 ± 1.34]}
      - {task: 5, values: [73.60 ± 6.15, 85.10 ± 1.85, 85.72 ± 1.24, 85.53 ± 0.81]}
      - {task: 6, values: [57.53 ± 4.90, 69.08 ± 2.39, 68.65 ± 2.17, 71.08 ± 1.33]}
      - {task: 7, values: [68.15 ± 8.66, 76.15 ± 1.28, 75.70 ± 1.79, 77.12 ± 1.14]}
      - {task: 8, values: [56.12 ± 2.96, 70.38 ± 2.46, 68.85 ± 0.57, 71.23 ± 1.73]}
      - {task: 9, values: [55.52 ± 10.15, 70.15 ± 1.78, 69.28 ± 1.74, 71.07 ± 1.64]}
      - {task: 10, values: [72.18 ± 5.95, 81.47 ± 0.96, 81.97 ± 1.00, 82.50 ± 0.61]}
      - {task: 11, values: [76.18 ± 4.69, 82.03 ± 1.52, 83.53 ± 1.39, 82.52 ± 0.92]}
      - {task: 12, values: [66.53 ± 4.04, 75.32 ± 1.19, 75.08 ± 1.24, 75.90 ± 2.56]}
      - {task: 13, values: [75.12 ± 4.78, 83.57 ± 0.92, 83.43 ± 1.71, 83.67 ± 1.44]}
      - {task: 14, values: [68.10 ± 5.23, 76.03 ± 0.97, 76.53 ± 1.80, 78.32 ± 1.25]}
      - {task: 15, values: [70.70 ± 4.29, 78.75 ± 0.75, 78.38 ± 1.25, 79.42 ± 1.08]}
      - {task: 16, values: [60.53 ± 6.50, 72.20 ± 1.52, 72.00 ± 1.74, 72.35 ± 1.28]}
      - {task: 17, values: [64.58 ± 6.66, 75.03 ± 1.66, 75.30 ± 1.78, 76.23 ± 1.64]}
      - {task: 18, values: [68.95 ± 3.36, 74.35 ± 1.27, 75.53 ± 1.33, 74.93 ± 1.15]}
      - {task: 19, values: [78.22 ± 1.98, 82.20 ± 2.01, 82.10 ± 1.02, 82.48 ± 1.34]}
      - {task: 20, values: [80.33 ± 1.52, 80.90 ± 0.92, 81.10 ± 1.10, 80.30 ± 1.70]}
      - {name: Average, values: [67.67 ± 1.83, 75.87 ± 0.45, 75.80 ± 0.55, 76.64 ± 0.46]}
  cfogd_table5:
    title: "CF-OGD Table 5: average accuracy"
    note: The paper's figures for sgd are taken from its Tables 2 to 4.
    methods: [sgd, ogd, pca_ogd, ewc, agem, cf_ogd]
    methods_as_rows: true
    rows:
      - name: Split MNIST
        protocol: split_mnist
        values: [76.61 ± 2.21, 81.33 ± 6.82, 87.07 ± 1.85, 84.50 ± 3.61, 93.42 ± 3.27, 94.48 ± 1.10]
      - name: Permuted MNIST
        protocol: permuted_mnist
        values: [65.92 ± 1.76, 65.99 ± 2.01, 67.23 ± 1.59, 76.76 ± 1.86, 85.14 ± 0.55, 79.79 ± 1.31]
      - name: Split CIFAR-100
        protocol: split_cifar100
        values: [67.67 ± 1.83, 75.87 ± 0.45, 75.80 ± 0.55, 71.30 ± 1.55, 75.67 ± 0.32, 76.64 ± 0.46]
  cfogd_fig1:
    title: "CF-OGD Figure 1: distance and batch size of the basis"
    note: >-
      The paper prints no values. It finds the best distance at 0.2 for 2 and 3 layers and at 0.5
      for 4 to 6, and the best batch sizes between 50 and 200.
    protocol: split_mnist
    methods: [cf_ogd]
    figures:
      - {kind: curves, x: method.distance, panels: model.depth}
      - {kind: curves, x: method.batch_size, panels: model.depth}
    rows:
      - grid: {model.depth: [2, 3, 4, 5, 6], method.distance: [0.1, 0.2, 0.5, 1]}
      - grid:
          model.depth: [2, 3, 4, 5, 6]
          method.batch_size: [10, 20, 50, 100, 200, 500, 1000, 2000]
        where: {method.distance: [0.2, 0.5]} # The paper does not say which it used.
  cfogd_fig2:
    title: "CF-OGD Figure 2: depth and width on Split MNIST"
    note: Hollow marks are the values printed in the paper's Figure 3.
    figures:
      - {kind: curves, x: model.depth, where: {model.width: 100}, marks: cfogd_fig3}
      - {kind: curves, x: model.width, where: {model.depth: 4}, marks: cfogd_fig3}
    protocol: split_mnist
    methods: *projections
    rows:
      - grid: {model.depth: [2, 3, 4, 5, 6], model.width: [100]}
      - grid: {model.depth: [4], model.width: [20, 40, 60, 80]}
  cfogd_fig3:
    title: "CF-OGD Figure 3: depth by width on Split MNIST"
    figures: [{kind: heatmap, keys: [model.depth, model.width]}]
    guests: [kf_ogd]
    protocol: split_mnist
    methods: *projections
    rows:
      - {where: {model.depth: 2, model.width: 20}, values: [94.93, 94.47, 97.70, 98.53]}
      - {where: {model.depth: 2, model.width: 40}, values: [95.36, 98.46, 98.39, 98.54]}
      - {where: {model.depth: 2, model.width: 60}, values: [96.25, 98.60, 98.46, 98.52]}
      - {where: {model.depth: 2, model.width: 80}, values: [95.88, 98.57, 98.74, 98.55]}
      - {where: {model.depth: 2, model.width: 100}, values: [97.63, 98.61, 98.63, 98.50]}
      - {where: {model.depth: 3, model.width: 20}, values: [78.27, 90.74, 90.29, 98.13]}
      - {where: {model.depth: 3, model.width: 40}, values: [85.59, 90.58, 95.22, 98.18]}
      - {where: {model.depth: 3, model.width: 60}, values: [84.38, 94.35, 94.20, 97.77]}
      - {where: {model.depth: 3, model.width: 80}, values: [84.27, 95.90, 94.42, 97.72]}
      - {where: {model.depth: 3, model.width: 100}, values: [84.69, 94.66, 96.16, 97.25]}
      - {where: {model.depth: 4, model.width: 20}, values: [73.72, 69.33, 79.37, 95.45]}
      - {where: {model.depth: 4, model.width: 40}, values: [73.78, 75.01, 85.54, 95.74]}
      - {where: {model.depth: 4, model.width: 60}, values: [73.67, 73.52, 82.30, 94.39]}
      - {where: {model.depth: 4, model.width: 80}, values: [77.09, 83.26, 80.79, 94.82]}
      - {where: {model.depth: 4, model.width: 100}, values: [76.44, 82.56, 84.66, 94.09]}
      - {where: {model.depth: 5, model.width: 20}, values: [67.36, 61.99, 74.53, 89.36]}
      - {where: {model.depth: 5, model.width: 40}, values: [69.15, 67.09, 74.26, 89.13]}
      - {where: {model.depth: 5, model.width: 60}, values: [76.29, 70.88, 76.97, 88.94]}
      - {where: {model.depth: 5, model.width: 80}, values: [73.90, 72.41, 75.14, 88.65]}
      - {where: {model.depth: 5, model.width: 100}, values: [75.73, 69.31, 77.30, 86.22]}
      - {where: {model.depth: 6, model.width: 20}, values: [72.89, 57.02, 73.67, 83.36]}
      - {where: {model.depth: 6, model.width: 40}, values: [72.71, 69.81, 75.57, 80.89]}
      - {where: {model.depth: 6, model.width: 60}, values: [71.84, 63.03, 76.75, 82.21]}
      - {where: {model.depth: 6, model.width: 80}, values: [71.69, 67.29, 75.83, 80.13]}
      - {where: {model.depth: 6, model.width: 100}, values: [70.51, 69.11, 74.75, 80.47]}
  cfogd_fig4:
    title: "CF-OGD Figure 4: higher-order error by depth"
    note: >-
      The paper finds about 1e-5 at 2 layers, and 7,260 times that at 6. Its Eq. 24 scales a squared
      drift linearly, which leaves an error even in a linear model, so the second figure applies it
      to the root of the drift.
    figures:
      - {kind: curves, x: model.depth, log_y: true, metric: higher_order_error}
      - {kind: curves, x: model.depth, log_y: true, metric: higher_order_error_of_root}
    protocol: permuted_mnist
    metric: higher_order_error
    where: {scenario.num_tasks: 1, higher_order_directions: {at_least: 1}}
    fixed: {higher_order_directions: {at_least: 1000000}}
    methods: [sgd]
    rows:
      - grid: {model.depth: [2, 3, 4, 5, 6]}
  cfogd_fig5:
    title: "CF-OGD Figure 5: final accuracy on Split MNIST"
    note: Hollow marks are the values printed in the paper's Table 2.
    figures: [{kind: bars, marks: cfogd_table2}]
    protocol: split_mnist
    methods: *projections
    rows: [{task: 1}, {task: 2}, {task: 3}, {task: 4}, {task: 5}, {name: Average}]
  cfogd_fig6:
    title: "CF-OGD Figure 6: accuracy after 8 tasks of Permuted MNIST"
    note: The paper prints no values. A longer run is read after its eighth task.
    figures: [{kind: bars}]
    protocol: permuted_mnist
    where: {scenario.num_tasks: {at_least: 8}}
    fixed: {scenario.num_tasks: {at_least: 8}}
    after_task: 8
    methods: *projections
    rows:
      [{task: 1}, {task: 2}, {task: 3}, {task: 4}, {task: 5}, {task: 6}, {task: 7}, {task: 8},
       {name: Average}]

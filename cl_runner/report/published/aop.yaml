# The published values of the AOP paper. The docstring of ../papers/items.py describes the keys.
title: AOP (Guo et al. 2022)
about: >-
  AOP and OWM project each layer's update away from the earlier tasks' inputs. AOP computes the
  projector's constant alpha from the data, and the paper finds that this beats OWM when classes
  arrive over time.
headline:
  method: aop
  rival: owm
  methods: [owm, aop]
  problems:
    10-task MNIST: [aop_table1, "MNIST, 10 tasks"]
    5-task MNIST: [aop_table2, "MNIST, 5 tasks"]
    online MNIST: [aop_table3, "MNIST, B=100"]
    10-task CIFAR-10: [aop_table1, "CIFAR-10, 10 tasks"]
    5-task CIFAR-10: [aop_table2, "CIFAR-10, 5 tasks"]
    100-task CIFAR-100: [aop_table1, "CIFAR-100, 100 tasks"]
source: >-
  Guo, Hu, Zhao and Liu, Adaptive Orthogonal Projection for Batch and Online Continual Learning,
  AAAI 2022
year: 2022
seeds: 5
metric: overall_accuracy # The paper scores on the test sets of all tasks together.

# These settings are from the paper's "Training Details". The paper tunes the rates, and gives neither
# the MLP's size nor the baselines' optimisers, so no rule fixes those.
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
  - fixed: {scenario.class_order: natural, scenario.train_per_class: null, model.name: mlp}
  - when: {dataset.name: [cifar10, cifar100]}
    fixed: {model.name: [owm_cnn, aop_cnn]}
  - when: {method.name: [owm, aop]}
    fixed: {train.momentum: 0.9}
  - when: {dataset.name: [cifar10_features, cifar100_features]}
    label: other features
  - when: {dataset.backbone: {other_than: [null]}}
    label: other features
  # The paper's rules give alpha outright, and method.alpha multiplies that.
  - when: {method.name: [owm, aop], method.alpha: {other_than: [1, null]}}
    remark: "tuned beyond the paper: alpha times {method.alpha}"
  - when: {method.name: aop, method.alpha: 1, method.alpha_rule: eq10, method.timing: eq11}
    remark: as printed
  - when: {method.name: aop, method.alpha: 1, method.alpha_rule: released, method.timing: running}
    remark: as in the authors' code
  - when: {method.name: owm, model.name: owm_cnn}
    gist: on owm_cnn
    note: >-
      The network owm_cnn has smaller kernels than aop_cnn, so a difference between methods on the
      two may come from the network.
  - when: {method.name: aop, dataset.name: mnist, scenario.name: online}
    note: >-
      The AOP authors' own program, run on one seed for comparison, gave 91.9 on online MNIST, where
      their paper has 95.0.

protocols:
  batch:
    where: {scenario.name: class_il}
    rules:
      - fixed: {train.batch_size: 64, train.epochs: 100}
      - when: {dataset.name: mnist}
        fixed: {train.epochs: 20}
      - when: {method.name: rpsnet}
        fixed: {method.buffer_size: 4000}
  online:
    where: {scenario.name: online}
    rules:
      - fixed: {train.batch_size: 10, train.epochs: 1}
      - when: {method.name: agem}
        fixed: {method.memory: reservoir}

items:
  aop_table1:
    title: "AOP Table 1: batch learning, one class a task"
    protocol: batch
    methods: &batch [ewc, lwf, imm, pgma, rpsnet, owm, aop]
    rows:
      - name: MNIST, 10 tasks
        where: {dataset.name: mnist, scenario.classes_per_task: 1}
        values: [9.9, 19.9, 29.2, 71.4, 40.3, 94.5 ± 0.1, 95.1 ± 0.1]
      - name: EMNIST-47, 47 tasks
        where: {dataset.name: emnist, scenario.classes_per_task: 1}
        values: [2.1, 4.6, 18.7, 10.1, 10.1, 77.5 ± 0.2, 79.4 ± 0.1]
      - name: CIFAR-10, 10 tasks
        where: {dataset.name: cifar10, scenario.classes_per_task: 1}
        values: [10.0, 10.0, 10.2, 20.1, 16.3, 44.3 ± 0.1, 58.5 ± 0.2]
      - name: CIFAR-100, 100 tasks
        where: {dataset.name: cifar100, scenario.classes_per_task: 1}
        values: [1.0, 2.1, 1.2, 1.8, 2.9, 7.7 ± 0.2, 15.9 ± 0.1]
      - name: CIFAR-10 features, 10 tasks
        where: {dataset.name: cifar10_features, scenario.classes_per_task: 1}
        values: [10.2, 19.4, 51.2, 56.2, 55.5, 83.0 ± 0.2, 86.0 ± 0.1]
      - name: CIFAR-100 features, 100 tasks
        where: {dataset.name: cifar100_features, scenario.classes_per_task: 1}
        values: [2.9, 6.3, 12.6, 12.4, 4.1, 63.2 ± 0.1, 64.0 ± 0.1]
  aop_table2:
    title: "AOP Table 2: batch learning, two classes a task"
    protocol: batch
    methods: *batch
    rows:
      - name: MNIST, 5 tasks
        where: {dataset.name: mnist, scenario.classes_per_task: 2}
        values: [18.8, 52.5, 67.5, 81.7, 96.2, 91.6 ± 0.1, 94.4 ± 0.2]
      - name: EMNIST-47, 24 tasks
        where: {dataset.name: emnist, scenario.classes_per_task: 2}
        values: [4.2, 17.2, 20.5, 21.8, 32.9, 71.7 ± 0.1, 74.8 ± 0.1]
      - name: CIFAR-10, 5 tasks
        where: {dataset.name: cifar10, scenario.classes_per_task: 2}
        values: [10.2, 12.2, 32.4, 40.5, 32.9, 52.8 ± 0.1, 58.3 ± 0.2]
      - name: CIFAR-10 features, 5 tasks
        where: {dataset.name: cifar10_features, scenario.classes_per_task: 2}
        values: [31.8, 57.6, 77.3, 74.3, 85.4, 83.4 ± 0.2, 85.9 ± 0.3]
      - name: CIFAR-100 features, 50 tasks
        where: {dataset.name: cifar100_features, scenario.classes_per_task: 2}
        values: [3.7, 23.3, 26.5, 17.5, 25.3, 57.7 ± 0.1, 61.6 ± 0.1]
  aop_table3:
    title: "AOP Table 3: online learning"
    note: B is the size of the replay memory. owm and aop have none, so one figure serves every B.
    protocol: online
    methods: [agem, gss, er, mir, aser, gdumb, owm, aop]
    without_buffer: [owm, aop]
    rows:
      - name: MNIST, B=100
        where: {dataset.name: mnist, scenario.classes_per_task: 2, method.buffer_size: 100}
        values: [56.9, 70.4, 78.7, 79.0, 61.6, 81.2, 78.8 ± 0.1, 95.0 ± 0.1]
      - name: MNIST, B=500
        where: {dataset.name: mnist, scenario.classes_per_task: 2, method.buffer_size: 500}
        values: [57.7, 80.7, 85.3, 88.3, 71.0, 91.0, 78.8 ± 0.1, 95.0 ± 0.1]
      - name: MNIST, B=1000
        where: {dataset.name: mnist, scenario.classes_per_task: 2, method.buffer_size: 1000}
        values: [61.6, 87.5, 90.3, 91.3, 82.1, 94.5, 78.8 ± 0.1, 95.0 ± 0.1]
      - name: CIFAR-10 features, B=200
        where: {dataset.name: cifar10_features, scenario.classes_per_task: 2, method.buffer_size: 200}
        values: [28.1, 47.5, 63.1, 68.0, 53.9, 77.8, 82.1 ± 0.2, 85.8 ± 0.1]
      - name: CIFAR-10 features, B=500
        where: {dataset.name: cifar10_features, scenario.classes_per_task: 2, method.buffer_size: 500}
        values: [24.1, 63.9, 74.5, 74.7, 68.9, 81.2, 82.1 ± 0.2, 85.8 ± 0.1]
      - name: CIFAR-10 features, B=1000
        where: {dataset.name: cifar10_features, scenario.classes_per_task: 2, method.buffer_size: 1000}
        values: [24.6, 74.2, 81.2, 81.0, 77.4, 83.5, 82.1 ± 0.2, 85.8 ± 0.1]
      - name: CIFAR-100 features, B=1000
        where: {dataset.name: cifar100_features, scenario.classes_per_task: 10, method.buffer_size: 1000}
        values: [10.7, 40.5, 40.9, 40.7, 41.5, 47.6, 48.5 ± 0.1, 58.0 ± 0.2]
      - name: CIFAR-100 features, B=2000
        where: {dataset.name: cifar100_features, scenario.classes_per_task: 10, method.buffer_size: 2000}
        values: [10.8, 47.3, 48.0, 49.2, 42.8, 52.9, 48.5 ± 0.1, 58.0 ± 0.2]
      - name: CIFAR-100 features, B=5000
        where: {dataset.name: cifar100_features, scenario.classes_per_task: 10, method.buffer_size: 5000}
        values: [10.6, 51.6, 52.9, 55.5, 50.8, 57.8, 48.5 ± 0.1, 58.0 ± 0.2]
  aop_table4:
    title: "AOP Table 4: batch learning, five classes a task"
    protocol: batch
    methods: [pgma, rpsnet, owm, aop]
    methods_as_rows: true
    rows:
      - name: EMNIST-47, 10 tasks
        where: {dataset.name: emnist, scenario.classes_per_task: 5}
        values: [17.8, 74.8, 68.0 ± 0.1, 76.9 ± 0.1]
      - name: CIFAR-100 features, 20 tasks
        where: {dataset.name: cifar100_features, scenario.classes_per_task: 5}
        values: [29.6, 51.4, 61.5 ± 0.1, 66.1 ± 0.2]
  aop_table5:
    title: "AOP Table 5: seconds of online training"
    note: The paper's times are from other hardware, and it does not give the size of the memory.
    protocol: online
    metric: training_seconds
    methods: [aop, owm, agem, er, mir, aser, gdumb, gss]
    methods_as_rows: true
    rows:
      - name: CIFAR-10 features, 5 tasks
        where: {dataset.name: cifar10_features, scenario.classes_per_task: 2}
        values: [24, 24, 35, 40, 60, 95, 100, 840]
  aop_hnet:
    title: AOP's comparison with HNET
    note: >-
      From the section on two and five classes a task, which names neither HNET's variant nor its
      input on CIFAR. Features are assumed, as Table 2 has CIFAR-100 in no other form.
    protocol: batch
    methods: [hnet]
    rows:
      - name: MNIST, 5 tasks
        where: {dataset.name: mnist, scenario.classes_per_task: 2}
        values: [95.02]
      - name: EMNIST-47, 24 tasks
        where: {dataset.name: emnist, scenario.classes_per_task: 2}
        values: [25.42]
      - name: CIFAR-10 features, 5 tasks
        where: {dataset.name: cifar10_features, scenario.classes_per_task: 2}
        values: [51.02]
      - name: CIFAR-100 features, 50 tasks
        where: {dataset.name: cifar100_features, scenario.classes_per_task: 2}
        values: [3.22]
  aop_icarl:
    title: AOP's comparison with iCaRL
    note: From the section on the nearest-mean approach. Tables 1 and 2 hold the figures of aop.
    protocol: batch
    methods: [icarl]
    rows:
      - name: MNIST, 10 tasks
        where: {dataset.name: mnist, scenario.classes_per_task: 1}
        values: [82.56]
      - name: EMNIST-47, 47 tasks
        where: {dataset.name: emnist, scenario.classes_per_task: 1}
        values: [69.23]
      - name: CIFAR-10 features, 10 tasks
        where: {dataset.name: cifar10_features, scenario.classes_per_task: 1}
        values: [40.35]
      - name: CIFAR-100 features, 100 tasks
        where: {dataset.name: cifar100_features, scenario.classes_per_task: 1}
        values: [43.29]
      - name: MNIST, 5 tasks
        where: {dataset.name: mnist, scenario.classes_per_task: 2}
        values: [92.70]
      - name: EMNIST-47, 24 tasks
        where: {dataset.name: emnist, scenario.classes_per_task: 2}
        values: [74.87]
      - name: CIFAR-10 features, 5 tasks
        where: {dataset.name: cifar10_features, scenario.classes_per_task: 2}
        values: [68.28]
      - name: CIFAR-100 features, 50 tasks
        where: {dataset.name: cifar100_features, scenario.classes_per_task: 2}
        values: [45.75]

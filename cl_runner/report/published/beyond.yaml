# On these problems, methods that store no examples are compared with the papers' best figure.
# `best` names the published cell that holds the figure, and with it the network, data and epochs.
# A method may choose its own settings, rate, momentum and batch size. Every such setting is listed,
# so that none is picked by its test score. outputs/reference/tuning.md has the searches.
title: Beyond the papers, with no examples stored
notes:
  - Every setting on these problems is listed, except those that follow a paper's protocol.
  - The best published figure on Permuted MNIST is that of agem, which stores examples.
  - The rows that learn no features are those of experiment=patches.
rows:
  - name: Split MNIST, 4×100
    best: {item: cfogd_table5, row: Split MNIST, method: cf_ogd}
    rules:
      - &own_network {when: {method.name: rls}, label: own network}
      - &tuned
        when: {method.name: [lwf, gpm, owm]}
        note: >-
          The settings of lwf, gpm and owm in experiment=beyond were tuned on validation data of the
          very MNIST problems shown.
  - name: Split MNIST, 6×20
    best: {item: cfogd_fig3, row: "depth 6, width 20", method: cf_ogd}
    rules: [*own_network, *tuned]
  - name: Permuted MNIST
    best: {item: cfogd_table5, row: Permuted MNIST, method: agem}
    rules:
      - *own_network
      - *tuned
      - when: {method.name: gpm, method.first_threshold: 0.9, method.threshold: 0.999}
        remark: &second_search from a second search after a miss on test data
  - name: Split CIFAR-100
    best: {item: cfogd_table5, row: Split CIFAR-100, method: cf_ogd}
    rules:
      - *own_network
      - when: {method.name: kf_ogd, method.tolerance: 3, model.freeze_convolutions: false}
        remark: *second_search
  - name: MNIST, 10 tasks
    best: {item: aop_table1, row: "MNIST, 10 tasks", method: aop}
    rules:
      - &one_pass
        when: {method.name: rls, model.name: mlp}
        remark: one computation for 10 tasks and online
      - &patches
        when: {model.name: patches}
        fixed: {model.name: patches} # The label below says this more plainly than "other protocol".
        label: another network
        remark: learns no features
  - name: MNIST, online
    best: {item: aop_table3, row: "MNIST, B=100", method: aop}
    rules: [*one_pass, *patches]
  - name: EMNIST-47, 47 tasks
    best: {item: aop_table1, row: "EMNIST-47, 47 tasks", method: aop}
    rules: [*patches]
  - name: CIFAR-10, 10 tasks
    best: {item: aop_table1, row: "CIFAR-10, 10 tasks", method: aop}
    rules: [*patches]
  - name: CIFAR-100, 100 tasks
    best: {item: aop_table1, row: "CIFAR-100, 100 tasks", method: aop}
    rules: [*patches]

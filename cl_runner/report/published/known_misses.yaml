# These figures are below the paper's. Each has our mean and what is known of the cause.
# `cl-report --check` passes on these, unless a figure is also `below` the mean given here. The first
# entry that fits counts, so one for certain settings (`when`) stands before the general one.
# outputs/reference/differences.md says more about the causes.
misses:
  - item: cfogd_table5
    method: ewc
    ours: {Permuted MNIST: 67.98}
    cause: >-
      With the Fisher of the authors' released code and the paper's strength, the penalty hardly
      acts. We do not know how the paper's figure came about.
  - item: aop_table1
    method: aop
    when: {method.alpha: 1, method.alpha_rule: eq10, method.timing: eq11}
    ours: {"MNIST, 10 tasks": 66.11}
    cause: &untuned >-
      The rule is untuned, at the paper's rate. The authors published no batch script for MNIST, so
      their own settings are unknown.
  - item: aop_table1
    method: aop
    when: {method.alpha: 1, method.alpha_rule: released}
    ours: {"MNIST, 10 tasks": 77.71}
    cause: *untuned
  - item: aop_table1
    method: aop
    ours: {"MNIST, 10 tasks": 93.88}
    cause: >-
      No cause found. The authors published no batch script for MNIST, so the network is that of
      OWM's code. Online, their own program falls short of their paper too (91.9 on one seed, for
      95.0).
  - item: aop_table1
    method: owm
    ours: {"MNIST, 10 tasks": 93.69}
    cause: >-
      No cause found. The chosen alpha and rate lie at the edge of the four settings tried.
  - item: aop_table1
    method: lwf
    ours: {"MNIST, 10 tasks": 10.09}
    cause: >-
      With one class a task nothing holds against the new output, so only the last class is kept.
      The paper's LwF grows its network.
  - item: aop_table2
    method: imm
    ours: {"MNIST, 5 tasks": 64.28}
    cause: >-
      No cause found. The paper does not name its merger, and IMM's code has no setting for this
      problem.
  - item: aop_icarl
    method: icarl
    ours: {"MNIST, 5 tasks": 90.91}
    cause: >-
      No cause found. The paper does not give its memory's size, and iCaRL's code has no setting
      for MNIST.
  - item: aop_table2
    method: aop
    ours: {"MNIST, 5 tasks": 92.37}
    cause: >-
      No cause found. The authors published no batch script for MNIST, and five tasks were not tuned
      on their own. Online, their own program falls short of their paper too (91.9 on one seed, for
      95.0).
  - item: aop_table3
    method: aop
    when: {method.alpha: 1, method.alpha_rule: eq10, method.timing: eq11}
    ours: {"MNIST, B=100": 73.00, "MNIST, B=500": 73.00, "MNIST, B=1000": 73.00}
    cause: >-
      The printed rule holds the old tasks but learns new ones poorly. The authors' code has another
      rule.
  - item: aop_table3
    method: aop
    when: {method.alpha: 1, method.alpha_rule: released}
    ours: {"MNIST, B=100": 92.11, "MNIST, B=500": 92.11, "MNIST, B=1000": 92.11}
    cause: &online >-
      No cause found. The authors' own program gave 91.9 on one seed, like the 92.1 of the reference
      runs with its rule (3 seeds). Their scripts keep the weights with the best test accuracy, and we
      keep the last. How much that explains was not measured.
  - item: aop_table3
    method: aop
    when: {model.width: 400}
    ours: {"MNIST, B=100": 91.76, "MNIST, B=500": 91.76, "MNIST, B=1000": 91.76}
    cause: >-
      This is the replay methods' narrower network, with the alpha and rate tuned at width 1,000.
  - item: aop_table3
    method: aop
    ours: {"MNIST, B=100": 94.19, "MNIST, B=500": 94.19, "MNIST, B=1000": 94.19}
    cause: *online
  - item: aop_table3
    method: gss
    ours: {"MNIST, B=100": 37.29, "MNIST, B=500": 73.55}
    cause: >-
      Early tasks are evicted from the memory on our stream of 60,000 images. GSS's authors stream
      1,000 a task.
  - item: aop_table3
    method: er
    ours: {"MNIST, B=100": 73.16}
    cause: &overfits >-
      It may overfit a memory of 100, which our stream replays some 470 times. But a shorter stream
      did not close the gap.
  - item: aop_table3
    method: mir
    ours: {"MNIST, B=100": 74.84}
    cause: *overfits
  - item: aop_table3
    method: gdumb
    ours: {"MNIST, B=100": 78.44, "MNIST, B=500": 88.38, "MNIST, B=1000": 91.85}
    cause: Its authors report their best test epoch of 128, and we the last of 32.

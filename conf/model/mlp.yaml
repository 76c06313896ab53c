# This is a fully connected network with ReLUs, for inputs of any shape.
_target_: cl_runner.models.MLP
name: mlp
depth: null
width: null
bias: null
init: null
rules: # All methods get the same network. outputs/reference/tuning.md says how it was chosen.
  - model: {depth: 2, width: 400, bias: true, init: torch}
  - when: {scenario: [task_il, permuted, rotated, domain_il]}
    model: {depth: 4, width: 100}
  - when: {scenario: [task_il, domain_il], inputs: words} # Deeper MLPs hardly learn texts.
    model: {depth: 1}
  - when: {scenario: class_il}
    model: {depth: 1, width: 800, init: xavier}
  - when: {scenario: online}
    model: {depth: 2, width: 1000, bias: false, init: xavier}
  # Without biases only an input's direction counts, which is too little if it has few features.
  - when: {scenario: online, dataset: [table, arrays]}
    model: {bias: true}
  # The AOP paper gives no network. Under its protocol, a method's file may name another than this.
  - when: {scenario: [class_il, online], protocol: aop}
    model: {depth: 2, width: 400, bias: true, init: torch}

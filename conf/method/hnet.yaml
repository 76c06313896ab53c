_target_: cl_runner.methods.hnet.HNET
name: hnet
variant: null # replay (HNET+R), task_inference (+TIR), entropy (+ENT), or task_given for task_il
strength: 0.01 # beta, the weight of the change in the old tasks' generated weights
chunk_size: 50000
embedding_size: 96 # of a task, and of a chunk
hypernetwork_widths: [10, 10]
# The keys below are for the variants that replay.
code_size: 100
encoder_widths: [400, 400]
decoder_widths: [250, 350]
temperature: 2.0 # for replay only
rules:
  - method: {variant: replay}
    train: {lr: 0.001, momentum: 0.9} # of Adam
  - when: {scenario: task_il}
    method: {variant: task_given}
    model: {depth: 2, width: 400}
  - when: {method.variant: [entropy, task_given]}
    ignores: [method.code_size, method.encoder_widths, method.decoder_widths]
  - when: {method.variant: [entropy, task_given, task_inference]}
    ignores: [method.temperature]
  - ignores: [scenario.loss_over] # it defines its own loss

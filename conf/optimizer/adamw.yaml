_target_: torch.optim.AdamW
name: adamw
betas: null # train.momentum and 0.999
eps: 1.0e-8
rules: # the methods' and the scenarios' values are for SGD
  - train: {lr: 0.001, momentum: 0.9, weight_decay: 0.01}
  - when: {model: [timm, transformer], model.pretrained: true, model.lora_rank: null}
    train: {lr: 0.0001}
  - when: {method: inflora} # which trains adapters alone
    train: {lr: 0.001}

_target_: null
name: constant

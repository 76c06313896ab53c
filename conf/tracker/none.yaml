_target_: null
name: none

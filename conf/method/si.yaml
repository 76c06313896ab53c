_target_: cl_runner.methods.si.SI
name: si
strength: 1.0 # c
damping: 1.0 # xi, which bounds the importance of a weight that hardly moved

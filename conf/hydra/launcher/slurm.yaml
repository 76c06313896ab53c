# Slurm job arrays; needs the extra `slurm`. A job that is pre-empted or reaches its time limit
# is requeued, and goes on from its checkpoint.
defaults:
  - submitit_slurm
  - _self_

partition: null
timeout_min: 240
max_num_timeout: 50 # requeues of one job
signal_delay_s: 30
array_parallelism: 64
cpus_per_task: 2
mem_gb: -1 # what the runs need, by their estimates
gpus_per_node: null

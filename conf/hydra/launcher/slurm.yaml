# Submit the jobs to a Slurm cluster as job arrays. This needs the extra `slurm`.

# It takes all settings of Hydra's submitit launcher. Ctrl-C cancels the jobs. If the command is
# killed, the jobs in the queue go on, but no more are submitted. A job that dies gets a second try
# when the others have ended, with twice the memory if it may have run out and mem_gb is -1. Slurm's
# own output of a failed job stays in <output_dir>/.sweeps/.
#
# The submitting machine downloads and loads the data, and builds each setting once to check it.
# Missing pretrained features are extracted in a job of their own, with 8 GB by default. A sweeper
# plug-in launches its own jobs, which get 8 GB by default and no second try.
defaults:
  - submitit_slurm
  - _self_

partition: null
timeout_min: 240
# A job that is pre-empted or reaches its time limit is requeued, and resumes from its checkpoint.
max_num_timeout: 50 # A job may be requeued at its time limit this many times.
signal_delay_s: 30
array_parallelism: 64 # This many jobs of an array run at once.
cpus_per_task: 2 # A job uses this many threads.
# -1 requests 1.25 times a run's estimate plus 1 GB, and 2 GB more with a GPU. It requests nothing
# beside mem_per_cpu or mem_per_gpu, and neither does null.
mem_gb: -1
gpus_per_node: null

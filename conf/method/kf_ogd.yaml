_target_: cl_runner.methods.kf_ogd.KFOGD
name: kf_ogd
tolerance: 0.03 # alpha over the mean importance: less forgets less, more learns faster
hard: false # bar the directions above alpha, and pass the others whole
floor: 0.0 # every output direction's added importance, over the mean
rank: null # eigenvectors kept of a long side; null: fewer for a larger model
num_examples: 2000 # a task

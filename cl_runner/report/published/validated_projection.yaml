# In these settings, method.project_every above 1 counts as exact, because four paired seeds differed
# from project_every=1 by under 0.5 points on average. outputs/reference/tuning.md has them.
entries:
  - protocol: split_mnist
    where:
      method.name: cf_ogd
      method.solver: [symmetric, power]
      method.project_every: 62
      model.depth: [4, 5] # Depths 2 and 3 were not compared. At 6, pairs differ by up to 9 points.
    evidence: >-
      cl-runner experiment=cfogd_table2 method=cf_ogd model.width=20 method.project_every=1,62
      seed=0,1,2,3, and five pairs of experiment=cfogd_fig3 model.depth=5

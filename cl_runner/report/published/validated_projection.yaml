# In these settings, method.project_every above 1 counts as exact, because four or more paired seeds
# differed from project_every=1 by under 0.5 points on average. outputs/reference/tuning.md has them.
entries:
  - protocol: split_mnist
    where:
      method.name: cf_ogd
      method.solver: [symmetric, power] # The pairs have power. Both share the code that projects.
      method.project_every: 62
      model.depth: [2, 3, 4, 5] # At depth 6, pairs differ by up to 9 points.
    evidence: >-
      Pairs of cl-runner protocol=cfogd method=cf_ogd method.solver=power method.project_every=1,62:
      15 at each of depths 2 and 3, four at depth 4 and five at depth 5

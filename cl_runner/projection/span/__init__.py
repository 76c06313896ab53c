"""Projections that treat all the protected weights as one vector: the OGD family."""

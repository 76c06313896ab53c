"""Projections that treat each linear map by itself, from the inputs that it has seen."""

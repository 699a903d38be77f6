"""Bayesian learners: tree ensembles, and a hierarchical linear regression on learned features."""

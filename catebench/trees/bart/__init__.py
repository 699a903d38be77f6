"""Bayesian additive regression trees: the sampler, and the models built on it."""

"""Cross-fitted nuisance models: the propensity, and the mean outcome in each arm."""

"""Sample splitting, cross-fitting, nuisance models, doubly robust scores and their variances."""

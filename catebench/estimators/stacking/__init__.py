"""``learner=auto``: transferred and target-only estimators, weighted by their loss on held-out rows."""

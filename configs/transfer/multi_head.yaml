# One trunk per role, and one head per role and experiment.
name: multi_head
_builtin_: multi_head
layers: null  # the number of layers in the trunk; null shares all but the head
form: refit
refit: true  # then refit each head from the average head, with early stopping per head
couple_arms: null  # the two arms' outcome networks share a trunk and each other's residuals; null follows refit

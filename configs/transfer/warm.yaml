# Initializes each role with its weights from one other experiment.
name: warm
_builtin_: warm
source: null  # that experiment's position, counted from 1; null selects the largest

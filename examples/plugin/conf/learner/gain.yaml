name: gain
_target_: my_methods.GainLearner

name: pool_then_tune
_target_: my_methods.PoolThenTune
rate: 0.1

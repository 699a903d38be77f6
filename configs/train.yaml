defaults:
  - _self_
  # A later group may override an earlier one, as dgp=mnist selects the CNN. The command line takes precedence.
  - transfer: none
  - learner: "y"
  - network: mlp
  - regressor: none
  - protocol: all_experiments
  - trainer: default
  - dgp: mnist
  - row: null
  - preset: null
  - override hydra/job_logging: disabled
  - override hydra/hydra_logging: disabled

seed: 0
repeats: 1  # with seeds seed, seed + 1, ...; each redraws the response functions, the rows and the weights
bootstrap: null  # replicates, to score the intervals of a learner that has no posterior
holdout: null  # the fraction of training rows held out for `observed_loss`, the score that sweepers minimize
output_dir: outputs
valid:
  seed: integer >= 0 < 2000000000
  repeats: integer >= 1 <= 10000
  bootstrap: null or integer >= 2 <= 1000
  holdout: null or number > 0 <= 0.5
  output_dir: text

hydra:
  job:
    name: catebench
    chdir: false
  run:
    dir: ${absolute:${output_dir}}/runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${absolute:${output_dir}}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
  callbacks:
    checks:
      _target_: catebench.cli.hydra_adapter.StartupCallback

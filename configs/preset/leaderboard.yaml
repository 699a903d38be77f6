# @package _global_
# auto against EconML and stochtree, each target-only and pooled with experiment indicators: 12 sources of 1,000
# rows, and a target of 400. Libraries that are not installed are skipped. Add
# dgp.relatedness=0 for unrelated sources.
defaults:
  - override /dgp: sites

seed: 1000  # disjoint from the seeds on which auto's defaults were chosen
repeats: 5
dgp:
  experiments: 13
protocol:
  sizes: [400]
  targets: 1
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dgp.effect: smooth, step, none
      dgp.outcome: continuous, binary
      row: >-
        auto-auto, auto-none, t-mlrw, econml-none, econml-indicators, econml_x-none, econml_x-indicators,
        stochtree-none, stochtree-indicators

# A stack of the members below, a constant effect and zero, weighted per experiment by held-out R-loss.
defaults:
  - override /transfer@_global_.transfer: auto
name: auto
_builtin_: auto
folds: 4
preserve_mean: true  # correct the blend's average effect to a difference of means, which heavy tails would bias
# A member is any registered learner, with its `transfer` (by default none: target-only) and its `settings`. It is
# eligible if the row count of its fit lies within `rows`, [minimum, maximum]. `experiments` limits a target-only member
# to that many of the smallest eligible experiments. The constant is the first eligible member's average effect.
members:
  - {learner: terms, transfer: hierarchical}
  - {learner: index, transfer: hierarchical, rows: [100, 100000]}
  - {learner: gp, transfer: hierarchical, rows: [0, 4000], settings: {inducing: 96, blocks: 3, steps: 20}}
  - {learner: bcf, transfer: hierarchical, rows: [200, 100000], settings: {chains: 1}}
  - {learner: index, rows: [0, 50000], experiments: 20}
  - {learner: terms, rows: [100, 1000000000], experiments: 20}
  - {learner: gp, rows: [0, 20000], experiments: 2, settings: {inducing: 128, blocks: 2, steps: 20}}
  - {learner: bcf, rows: [100, 100000], experiments: 4, settings: {chains: 1}}
  - {learner: bayes_net, transfer: hierarchical, inputs: images}

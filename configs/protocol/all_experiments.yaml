# Every experiment's training rows are available, and each is scored.
name: all_experiments
_target_: catebench.benchmark.protocols.fit_all_experiments

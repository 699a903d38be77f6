# The Lightning Trainer of the networks. See docs/training.md.
_builtin_: default
accelerator: auto
cuda_graphs: true  # launch blocks of steps as CUDA graphs; no effect on a CPU
precision: 32-true  # or bf16-mixed
gradient_clip_val: null
gradient_clip_algorithm: norm  # or value
callbacks: null  # a list, each item with a _target_
logger: null  # a Lightning logger with a _target_, in addition to the run's MLflow record
log_every_n_steps: 50  # the maximum number of optimizer steps between two calls of the callbacks or the logger
max_time: null  # per phase, as "DD:HH:MM:SS"
checkpoint_directory: null  # a repeated run resumes from the files in it

# Strided convolutions below the dense layers of mlp.yaml.
defaults:
  - mlp
  - _self_
name: cnn
_builtin_: cnn
channels: [16, 32]
kernel: 5
stride: 2
jitter: 1  # maximum translation of a batch in pixels, while no layer is frozen; use 0 if position matters
hidden: [64]
steps: 400

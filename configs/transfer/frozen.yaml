# Freezes the source's first layers, and trains new layers above them.
defaults:
  - warm
  - _self_
name: frozen
_builtin_: frozen
layers: null  # the number of frozen layers; null freezes all but the head

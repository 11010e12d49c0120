# @package _global_
# The outputs come from a few chosen windows of the picture, and from none of its other pixels.
defaults:
  - MaskPPO
  - _self_

train:
  params:
    network:
      windows: 24
      modulation: null  # null: wherever the target's picture changes, so that it has a say in the choice of windows
      pooling: false  # this and the next two are a soft mask's
      moments: false
      coarse_layers: 0

# @package _global_
# The outputs come from a few chosen windows of the picture, and from none of its other pixels.
defaults:
  - MaskPPO
  - _self_

train:
  _modulated_: {any: true}  # where the target changes, its picture must have a say in the choice of windows
  params:
    network:
      windows: 24
      modulation: ${oc.select:train._modulated_.${oc.select:task.target,none},false}

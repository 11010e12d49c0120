# Any Gymnasium environment whose observation holds a picture.
defaults:
  - base/plain@_here_
  - _self_

_target_: isaac_maskppo.tasks.gym.task.Gym
name: Gym
id: null  # [module:]ID
kwargs: {}  # for gymnasium.make
wrappers: []  # the innermost first. Each is module:Class, or {_target_: module:Class, key: value}
segmentation: null  # the key in `info` of the target's pixels, by which maps are scored
step_limit: 10000

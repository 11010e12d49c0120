# Any Isaac Lab task whose observation holds a picture. It is for inspecting, and Isaac Lab's own commands train on it.
defaults:
  - base/plain@_here_
  - _self_

_target_: isaac_maskppo.tasks.isaaclab.task.IsaacLab
name: IsaacLab
id: null  # [module:]ID
trained: null  # a run's params/env.yaml, whose settings are replayed. A policy in a run's folder brings its own
overrides: []  # as for `isaaclab train`, each in quotes: ['env.scene.tiled_camera.width=64']
segmentation: null  # the key in `extras` of the target's pixels, by which maps are scored
step_limit: 10000

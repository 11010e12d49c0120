# For any task but grasping: a wider network that sees the whole picture, and a longer view.
defaults:
  - /recipe/ppo/general/quick@_here_
  - _self_

max_steps: 5120000
train:
  num_envs: {cpu: 64, cuda: 64}
  minibatches: 8
  _rates_: {fast: 5.0e-4}
  params:
    network: {width: 32, surround_layers: 3}
    config: {gamma: 0.99, tau: 0.95, horizon_length: 32}

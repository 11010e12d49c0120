# Past the planner by reinforcement learning alone. The quick recipe's dense reward leads, and real grasps take over.
defaults:
  - /recipe/ppo/quick@_here_
  - _self_

max_steps: 983040
mask_loss: {weight: 0.05, start_step: 30%}
task:
  reward: {dense_weight: 1.5, fade_start_step: 5%, fade_end_step: 60%}
train:
  num_envs: {cpu: 128, cuda: 128}
  retry_failures: true
  true_critic: {enabled: true, replay_steps: 150000, lead_weight: 6.0}
  _fast_:
    fast: {learning_rate: 1.0e-3}
  params:
    config: {entropy_coef: 0.04}  # or the actions' spread shrinks before real grasps have been compared

# The paper's masks and mask loss on a small network. Updates are synchronous and clipped, as in PPO.
max_steps: 6000000
mask_loss: {weight: 0.01, threshold: 0.01, reference: learned, start_step: 80%, every: 8}
task: {stack: 4}
train:
  _target_: isaac_maskppo.training.a3c.fast_learner.FastLearner
  network: {width: 32, surround_layers: 2, hidden: 256}
  games: 32  # in all. The workers share them out
  rollout_length: 32
  passes: 3  # over each rollout
  minibatches: 4
  clip: 0.1
  learning_rate: 4.0e-4  # it falls to zero in a straight line
  grad_norm: 1.0
  tau: 0.95
  critic_coef: 0.5

# Each worker plays 8 games as one batch. That cuts a gradient's noise by the root of 8, and Adam is rescaled to match.
max_steps: 800000
mask_loss: {weight: 0.01, threshold: 0.1, reference: learned, start_step: 80%}
train:
  games_per_worker: 8
  learning_rate: 3.0e-4
  adam_epsilon: 3.0e-4
  amsgrad: true
  critic_coef: 0.5
  tau: 0.95

# The same algorithm on the fast network, led by a dense reward.
network: fast
max_steps: 53760
mask_loss: {weight: 0.1, threshold: 0.01, reference: learned, start_step: 40%, every: 5}
task:
  reward: {dense_weight: 1.0, fade_start_step: 55%, fade_end_step: 80%}
train:
  num_envs: {cpu: 64, cuda: 64}
  hurry: true
  _rates_: {fast: 1.6e-3, lite: 3.0e-4, paper: 3.0e-4}  # wider layers want smaller steps
  params:
    config:
      learning_rate: ${oc.select:train._rates_.${network},3.0e-4}
      lr_schedule: linear
      gamma: 0.7  # the dense reward pays at once, so a short view is a less noisy one
      discount_ramp: {to: 1.0, start_step: 55%, end_step: 80%}
      tau: 0.3
      critic_coef: 4.0  # at 1, the mask loss all but puts out the value mask

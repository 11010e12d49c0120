# Past the scripted teacher by reinforcement learning alone. A dense reward leads its first steps.
network: fast
max_steps: 1075200
mask_loss: {weight: 0.03, threshold: 0.01, reference: learned, start_step: 50%, every: 5}
task:
  reward: {dense_weight: 1.0, fade_start_step: 24000, fade_end_step: 48000}
train:
  num_envs: {cpu: 128, cuda: 128}
  hurry: true
  retry_failures: true
  true_critic: {enabled: true, replay_steps: 150000}
  _pooled_: {fast: true}  # the other networks cannot
  params:
    network:
      width: 32
      surround_layers: 3
      pooling: ${oc.select:train._pooled_.${network},false}
    config:
      learning_rate: 6.0e-4
      lr_schedule: linear
      gamma: 0.9
      discount_ramp: {to: 1.0, start_step: 24000, end_step: 48000}
      tau: 0.3  # the true critic's values are good enough to lean on
      mini_epochs: 1
      critic_coef: 4.0
      entropy_coef: 0.005

# For any task but grasping: minutes on a CPU.
network: fast
max_steps: 153600
mask_loss: {weight: 0.02, threshold: 0.01, reference: learned, start_step: 50%, every: 5}
train:
  num_envs: {cpu: 32, cuda: 32}
  minibatches: 4
  _rates_: {fast: 1.0e-3, lite: 3.0e-4, paper: 3.0e-4}  # wider layers want smaller steps
  params:
    network: {foreground: true, least_side: 56, most_side: 160}
    config:
      learning_rate: ${oc.select:train._rates_.${network},3.0e-4}
      lr_schedule: linear
      gamma: 0.95
      tau: 0.9
      horizon_length: 16
      seq_length: 8
      mini_epochs: 3
      entropy_coef: 0.01
      normalize_value: true
      value_bootstrap: true

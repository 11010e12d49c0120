# The same algorithm on the fast network, led by a dense reward.
network: fast
max_steps: 64512
mask_loss: {weight: 0.1, threshold: 0.01, reference: learned, start_step: 40%, every: 11}
task:
  reward: {dense_weight: 10.0}  # so that a step's gain outweighs the luck of one grasp
train:
  num_envs: {cpu: 64, cuda: 64}
  hurry: true
  dense_baseline: true
  _fast_:  # the other networks keep their own layers, and want smaller steps
    fast: {width: 32, coarse_layers: 3, moments: true, optimiser: soap, learning_rate: 2.0e-3, mini_epochs: 1}
  params:
    network:
      width: ${oc.select:train._fast_.${network}.width,null}
      coarse_layers: ${oc.select:train._fast_.${network}.coarse_layers,0}
      moments: ${oc.select:train._fast_.${network}.moments,false}
      initial_sigma: 0.35
    config:
      optimiser: ${oc.select:train._fast_.${network}.optimiser,adam}
      learning_rate: ${oc.select:train._fast_.${network}.learning_rate,3.0e-4}
      mini_epochs: ${oc.select:train._fast_.${network}.mini_epochs,2}
      lr_schedule: linear
      gamma: 1.0  # the value is then a chance of success
      tau: 0.3
      e_clip: 0.4  # the advantages have little noise, so they can be followed further

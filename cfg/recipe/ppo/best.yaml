# A teacher that reads true poses learns where to grasp, the network imitates it from pixels, and Mask PPO finishes.
network: lite
max_steps: 768000
mask_loss: {weight: 0.025, threshold: 0.02, reference: learned, start_step: 30%, every: 5}
train:
  num_envs: {cpu: 64, cuda: 64}
  teacher:
    _target_: isaac_maskppo.tasks.grasp.planner.planner.GraspPlanner
    practice_until_step: 25%
    imitation_until_step: 50%  # PPO takes the steps after it
    learning_rate: 1.0e-3
    noise: 0.1  # on the network's actions at first, falling to zero
    replay_episodes: 2048  # 0.6 MB each
    replays: 3  # how often an episode is learned from, on average
    batch_episodes: 8
    workers: 0
    sigma_after: 0.3
  minibatches: 2  # this and the rest, but for the network, are PPO's
  hurry: true
  retry_failures: true
  true_critic: {enabled: true, learning_rate: 2.0e-3, replay_steps: 150000, alone_until_step: 56%}
  params:
    network: {surround_layers: 3, initial_sigma: 0.2}
    config: {learning_rate: 8.0e-4, lr_schedule: linear, gamma: 1.0, tau: 0.3, mini_epochs: 1, critic_coef: 4.0}

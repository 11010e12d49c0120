# The fast network imitates recipe=best's teacher, with no reinforcement learning after it.
network: fast
max_steps: 460800
mask_loss: {weight: 0.025, threshold: 0.02, reference: learned, start_step: 75%, every: 12}
train:
  num_envs: {cpu: 64, cuda: 64}
  hurry: true
  teacher:
    _target_: isaac_maskppo.tasks.grasp.planner.planner.GraspPlanner
    practice_until_step: 192000
    imitation_until_step: 100%
    hurry: true
    learning_rate: 1.0e-3
    noise: 0.2
    replay_episodes: 1024
    replays: 2
    batch_episodes: 8
    workers: 0
    sigma_after: 0.2
  params:
    network: {width: 32, surround_layers: 3}
    config: {learning_rate: 2.0e-4, lr_schedule: linear, gamma: 1.0, tau: 0.8, mini_epochs: 1, critic_coef: 4.0}

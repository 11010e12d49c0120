# recipe=best for longer, on any tray and through a poor camera. In 40% of the episodes colour cannot find the target.
network: fast
max_steps: 430080
augment: [contrast, blur, noise, jpeg]  # the scene varies the light and the camera's pose
mask_loss: {weight: 0.025, threshold: 0.02, reference: learned, start_step: 60%, every: 12}
task:
  pool: procedural_and_dumbbell
  randomize: {target_picture: 1.0, light: 1.0, camera: 1.0, textures: 1.0, same_colour: 1.0, spared: 0.6}
train:
  num_envs: {cpu: 64, cuda: 64}
  hurry: true
  teacher:
    _target_: isaac_maskppo.tasks.grasp.planner.clearance.ClearancePlanner
    practice_until_step: 0
    imitation_until_step: 100%
    hurry: true
    decisive: true  # in doubt it goes for one object, and not between two
    pointing_weight: 0.3  # a head, not a mask, is taught where the target is
    learning_rate: 2.0e-3
    noise: 0.2
    replay_episodes: 1024
    replays: 2
    batch_episodes: 8
    workers: 0
    sigma_after: 0.2
  params:
    network: {width: 32, surround_layers: 3, matching: true, shape_matching: true, pooling: true}
    config: {learning_rate: 2.0e-4, lr_schedule: linear, gamma: 1.0, tau: 0.8, mini_epochs: 1, critic_coef: 4.0}

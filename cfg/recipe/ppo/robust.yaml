# The dumbbell by its shape: imitation of recipe=best's teacher, with every factor randomised.
network: fast
max_steps: 499200
mask_loss: {weight: 0.025, threshold: 0.02, reference: learned, start_step: 75%, every: 12}
task:
  randomize: {all: 1.0, spared: 0.35}  # a random colour hides an object's markings, which must be learned too
train:
  num_envs: {cpu: 64, cuda: 64}
  hurry: true
  teacher:
    _target_: isaac_maskppo.tasks.grasp.planner.planner.GraspPlanner
    practice_until_step: 192000
    imitation_until_step: 100%
    hurry: true
    pointing_weight: 0.3  # a head, not a mask, is taught where the target is
    learning_rate: 2.0e-3
    noise: 0.2
    replay_episodes: 1024
    replays: 2
    batch_episodes: 8
    workers: 0
    sigma_after: 0.2
  params:
    network: {width: 32, surround_layers: 3, pooling: true, edges: true}
    config: {learning_rate: 2.0e-4, lr_schedule: linear, gamma: 1.0, tau: 0.8, mini_epochs: 1, critic_coef: 4.0}

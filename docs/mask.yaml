# Our network under rl-games' stock PPO. For a task of your own, change env_name and drop env_config.
params:
  seed: 1
  algo: {name: a2c_continuous}
  model: {name: mask_continuous}
  network:
    name: mask_actor_critic
    camera_key: camera
    mask_loss: {weight: 0.01, threshold: 0.01, reference: learned}
  config:
    name: masked
    env_name: maskppo
    env_config: {task: PandaGraspDumbbell, rl_device: cpu, overrides: [task.reward.dense_weight=1]}
    device: cpu
    device_name: cpu  # the player's
    player: {games_num: 1000}
    num_actors: 64
    horizon_length: 12
    seq_length: 12
    minibatch_size: 96
    mini_epochs: 2
    max_epochs: 50
    learning_rate: 3.0e-4
    lr_schedule: null
    gamma: 0.9
    tau: 0.78
    e_clip: 0.2
    clip_value: false
    critic_coef: 1
    entropy_coef: 0
    bounds_loss_coef: 0
    grad_norm: 1
    truncate_grads: true
    normalize_advantage: true
    normalize_input: false
    value_bootstrap: false
    torch_compile: false
    reward_shaper: {}

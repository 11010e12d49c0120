# What `isaaclab train --rl_library rl_games` gets for our tasks: the fast network, on rl-games' own PPO.
params:
  seed: 42
  env:
    clip_actions: 1.0
    obs_groups: {obs: [camera, target], states: []}
    concate_obs_groups: false
  algo: {name: a2c_continuous}
  model: {name: mask_continuous}
  network:
    name: mask_actor_critic
    size: fast
    mask_loss: {weight: 0.0, threshold: 0.01, reference: learned}  # this PPO could only apply it from the first step
  load_checkpoint: false
  load_path: ""
  config:
    name: panda_grasp
    env_name: rlgpu
    device: null  # a GPU if there is one
    device_name: null
    multi_gpu: false
    num_actors: -1  # the launcher's
    max_epochs: 200
    horizon_length: 12
    seq_length: 12
    minibatch_size_per_env: 3
    mini_epochs: 2
    learning_rate: 1.0e-3
    lr_schedule: null
    gamma: 0.9
    tau: 0.78
    e_clip: 0.2
    clip_value: false
    critic_coef: 4.0
    entropy_coef: 0.0
    bounds_loss_coef: 0.0
    grad_norm: 1.0
    truncate_grads: true
    normalize_advantage: true
    normalize_input: false
    value_bootstrap: false
    mixed_precision: false
    torch_compile: false
    save_best_after: 10
    save_frequency: 50
    reward_shaper: {scale_value: 1.0}

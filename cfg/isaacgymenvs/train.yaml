# What `maskppo isaacgymenvs` gives that launcher as train/<task>PPO.yaml: the paper's settings, on rl-games' own PPO.
params:
  seed: ${...seed}
  algo: {name: a2c_continuous}
  model: {name: mask_continuous}
  network:
    name: mask_actor_critic
    size: paper
    mask_loss: {weight: 0.0, threshold: 0.01, reference: learned}  # this PPO could only apply it from the first step
  load_checkpoint: ${if:${...checkpoint},True,False}
  load_path: ${...checkpoint}
  config:
    name: ${resolve_default:${....task.name},${....experiment}}
    env_name: rlgpu
    device_name: ${....rl_device}
    multi_gpu: ${....multi_gpu}
    num_actors: ${....task.env.numEnvs}
    max_epochs: ${resolve_default:8000,${....max_iterations}}
    horizon_length: 12
    seq_length: 12
    minibatch_size_per_env: 3
    mini_epochs: 2
    learning_rate: 2.0e-4
    lr_schedule: null
    gamma: 0.99
    tau: 0.95
    e_clip: 0.2
    clip_value: false
    critic_coef: 1.0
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
    save_frequency: 100
    reward_shaper: {scale_value: 1.0}
    player: {use_vecenv: true, games_num: 1000}

# @package train
_target_: isaac_maskppo.training.ppo.learner.PpoLearner
num_envs: {cpu: 64, cuda: 256}
minibatches: 8
hurry: false  # skip the physics that decides nothing
retry_failures: false  # with hurry: play the layouts that failed more often
dense_baseline: false  # judge the dense reward against the mean action's, and keep it out of the value
true_critic:  # a second critic, for training only, that reads true poses
  enabled: false
  learning_rate: 1.0e-3
  tau: 0.8
  replay_steps: 24576
  replays: 6
  lead_weight: 0.0  # of an action's value over the mean action's, added to its advantage
  alone_until_step: 0
teacher: null  # see recipe=best

params:  # rl-games' own format
  algo: {name: mask_ppo}
  model: {name: mask_continuous}
  network:
    name: mask_actor_critic
    size: ${network}
    width: null  # null: the size's own
    masks: true
    windows: null  # see train=MaskPPO_Sealed
    surround_layers: 0
    coarse_layers: 0  # the like, at half the resolution
    modulation: false
    matching: false  # of the target picture's colours
    shape_matching: false  # and of its shape
    pooling: false  # of the features under the mask
    moments: false  # the branches read how much of each feature is under the mask, and where
    edges: false  # the camera is seen only by its edges
    foreground: false  # a camera is seen by how it differs from the scenery of the first rollout
    hidden: 128
    initial_sigma: 0.5
    camera_key: null  # this and the next two name the observations to use. null: all that it can
    other_cameras: null
    vectors: null
    least_side: 0  # a smaller picture is enlarged
    most_side: 0  # a larger one is shrunk. 0: none is
  config:
    optimiser: adam  # or soap
    learning_rate: 2.0e-4
    lr_schedule: null
    gamma: 0.99
    discount_ramp: null
    tau: 0.95
    horizon_length: 12  # one episode
    seq_length: 12
    minibatch_size: null  # null: train.minibatches decides
    mini_epochs: 2
    e_clip: 0.2
    clip_value: false
    critic_coef: 1.0
    entropy_coef: 0.0
    bounds_loss_coef: 0.0
    grad_norm: 1.0
    truncate_grads: true
    normalize_advantage: true
    normalize_value: false
    value_bootstrap: false
    reward_shaper: {scale_value: 1.0}

# DDPG, with one critic for each type of accident. The paper gives no networks, rates or exploration.
defaults:
  - /recipe/ddpg@_global_: ${recipe}

_target_: isaac_maskppo.training.ddpg.learner.DdpgLearner
hidden: 64
batch_size: 128
gamma: 0.99
critic_rate: 3.0e-3
actor_rate: 1.0e-4
target_rate: 0.02
decay_start_step: 50%  # from here, the critics' rate falls to zero
actor_start_step: 25%  # before the critic knows anything, it would only lead the actor into a corner
noise: 0.2
uniform_share: 0.5
actor_smoothing: 0.4  # Q is flat within an allocation, so the actor climbs its average over nearby actions
action_penalty: 0.05  # keeps the actor off tanh's flat ends

statewise:
  _target_: isaac_maskppo.explain.statewise.alongside.Alongside
  enabled: true
  own_targets: false  # true is the ablation in docs/statewise.md
  hidden: 64
  batch_size: 128
  every: 2
  groups:
    type 1: {type: 1}
    type 2: {type: 2}
    type 3: {type: 3}
    type 4: {type: 4}

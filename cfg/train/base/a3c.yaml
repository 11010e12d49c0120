# @package train
_target_: isaac_maskppo.training.a3c.learner.A3cLearner
network: {policy_mask: true, value_mask: true}
workers: null  # null: one for each core
rollout_length: 20
learning_rate: 1.0e-4
grad_norm: null
gamma: 0.99
tau: 1.0
entropy_coef: 0.01
critic_coef: 0.25

# A true critic needs a fixed set of objects, so here the dense reward leads to the end.
defaults:
  - /recipe/ppo/long@_here_
  - _self_

task:
  reward: {dense_weight: 10.0, fade_start_step: 0, fade_end_step: 0}
train:
  retry_failures: false
  true_critic: {enabled: false}
  params:
    network: {matching: true}

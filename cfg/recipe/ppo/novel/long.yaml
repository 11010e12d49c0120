defaults:
  - /recipe/ppo/long@_here_
  - _self_

train:  # both need a fixed set of objects
  retry_failures: false
  true_critic: {enabled: false}
  params:
    network: {matching: true, pooling: true}
    config: {tau: 0.8}

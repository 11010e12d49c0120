# For any task but grasping: the paper's network and its Table 5.
defaults:
  - /recipe/ppo/paper@_here_
  - _self_

train:
  params:
    network: {least_side: 56, most_side: 160}
    config: {horizon_length: 32, seq_length: 8, entropy_coef: 0.01, normalize_value: true, value_bootstrap: true}

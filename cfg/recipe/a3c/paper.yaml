# Table 1 of the paper. It gives no weight for the mask loss.
max_steps: 100000000
mask_loss: {weight: 0.01, threshold: 0.1, reference: ones, start_step: 80%}
train: {workers: 30, games_per_worker: 1, learning_rate: 1.0e-4, gamma: 0.99, adam_epsilon: 1.0e-3, amsgrad: true}

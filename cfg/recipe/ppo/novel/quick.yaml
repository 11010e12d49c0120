defaults:
  - /recipe/ppo/quick@_here_

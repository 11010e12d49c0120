defaults:
  - /recipe/ppo/paper@_here_

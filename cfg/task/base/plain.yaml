# What a task gets from `register_task` if it is like none of ours.
_learners_: [MaskPPO_MaskattL, MaskPPO, PPO, MaskPPO_Sealed]  # the first is the default
_recipes_: general  # a folder in recipe/ppo
_recipe_: quick  # the default
seed: 0
env:
  numEnvs: null

# @package _global_
# For grasping only: see ppo/robust.yaml.
recipe: robust

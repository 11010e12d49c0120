# @package _global_
# For grasping only: see ppo/long.yaml.
recipe: long

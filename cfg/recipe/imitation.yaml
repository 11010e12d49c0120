# @package _global_
# For grasping only: see ppo/imitation.yaml.
recipe: imitation

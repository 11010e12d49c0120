# @package _global_
# For Atari only: see a3c/fast.yaml.
recipe: fast

"""Mask PPO. It extends rl-games' PPO."""

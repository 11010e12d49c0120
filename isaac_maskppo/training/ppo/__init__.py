"""Mask PPO. The only package that imports rl-games."""

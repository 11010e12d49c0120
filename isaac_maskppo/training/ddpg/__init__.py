"""DDPG, for tasks with a few numbers as their state."""

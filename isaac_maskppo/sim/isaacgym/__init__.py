"""The Isaac Gym back end."""

"""The Isaac Lab back end."""

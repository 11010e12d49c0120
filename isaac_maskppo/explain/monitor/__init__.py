"""Warns, while there is still time, that an episode is going wrong."""

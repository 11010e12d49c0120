"""Compares runs on the same held-out episodes, with the seeds of one configuration taken together."""

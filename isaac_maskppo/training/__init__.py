"""Learners, and what they share: settings, run folders and checkpoints."""

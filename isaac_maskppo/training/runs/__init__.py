"""Run folders, checkpoints, metrics and evaluation, for every learner."""

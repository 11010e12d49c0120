"""From Hydra overrides to checked settings, and from those to a task, a learner or a policy."""

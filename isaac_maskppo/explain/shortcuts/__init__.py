"""What will break a policy: paired episodes, with one thing changed at a time."""

"""Where each episode's objects come from, when they change."""

"""Other people's environments as tasks."""

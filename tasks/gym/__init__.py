"""Any Gymnasium environment, by its id."""

"""Any Isaac Lab task, for inspecting."""

"""Other people's policies, environments and recordings, as our contracts."""

"""Where observations come from: environments and recordings."""

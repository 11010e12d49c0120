"""Any policy in, typed results out. It imports only the contracts, and `reports` draws what it finds."""

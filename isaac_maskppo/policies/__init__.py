"""Other libraries' policies as agents: one `PolicyFormat` for each library."""

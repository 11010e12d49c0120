"""Plumbing that every floor uses: files, YAML, the machine, privacy and statistics."""

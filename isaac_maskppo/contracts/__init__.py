"""The protocols and plain records through which everything else meets. Imports nothing of ours."""

"""The parts that every masked agent shares. Imports torch and nothing of ours."""

"""Benchmarks. Speed is always a ratio within one run. `command.py` lists them."""

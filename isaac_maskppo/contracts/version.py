"""It rises with each release. setup.py reads it from here, and CITATION.cff repeats it."""

VERSION = "0.3.0"

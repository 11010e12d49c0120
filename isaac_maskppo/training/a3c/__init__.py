"""Mask A3C: asynchronous workers that update shared parameters."""

"""Saliency methods, and the one list of them."""

"""Looks inside somebody's policy: its layers, its gradients and its hidden state."""

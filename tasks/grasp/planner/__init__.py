"""Where to take hold of the target, from true poses: for the baseline, the teachers and the dense reward."""

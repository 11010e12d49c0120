"""The PhysX back end, through SAPIEN."""

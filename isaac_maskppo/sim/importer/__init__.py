"""Turns users' meshes and robot descriptions into URDFs like ours, which every back end loads."""

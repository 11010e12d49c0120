"""The CPU camera, which needs no GL and serves every back end."""

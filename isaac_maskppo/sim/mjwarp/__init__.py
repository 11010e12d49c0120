"""The MuJoCo Warp back end."""

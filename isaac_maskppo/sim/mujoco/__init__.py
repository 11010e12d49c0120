"""The MuJoCo back end. MuJoCo Warp shares its model."""

"""Videos, folders of frames, `.npz` files and LeRobot datasets."""

backend: isaaclab

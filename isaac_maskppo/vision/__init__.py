"""Changes to pictures, and reading what a picture holds. Training and inspection both use it."""

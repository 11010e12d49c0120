"""For `maskppo intent`: fits state-wise critics to one of our frozen graspers, and checks them."""

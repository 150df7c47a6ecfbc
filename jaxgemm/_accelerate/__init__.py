"""`accelerate`: traces a function, and evaluates it again with its products on our primitives."""

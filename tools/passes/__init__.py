"""What XLA runs beside the products of each benchmark program, with `accelerate` and without."""

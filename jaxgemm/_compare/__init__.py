"""`compare`: a function under plain `jit`, against the same under `accelerate`."""

"""What `tools.sweep` and `tools.fit` are made of."""

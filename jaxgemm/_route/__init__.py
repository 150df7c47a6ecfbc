"""What runs a product: which kernel, after which rewrites, or why XLA does."""

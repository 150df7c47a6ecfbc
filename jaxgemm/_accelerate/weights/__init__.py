"""Finds the inputs that are weights of products, and the blocks in which they stay packed."""

"""Whole models, and their comparison with plain JAX."""

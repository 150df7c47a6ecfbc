"""Quantizes the weights of a whole model."""

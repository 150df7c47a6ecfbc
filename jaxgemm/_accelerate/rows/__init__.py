"""Replaces the scatters around ragged products with gathers."""

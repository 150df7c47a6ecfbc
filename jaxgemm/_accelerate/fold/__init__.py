"""Replaces each product and the steps around it by one call."""

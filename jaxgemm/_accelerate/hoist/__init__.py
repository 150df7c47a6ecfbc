"""Copies an operand once, before a loop, where a kernel would need that in every turn."""

"""Whole programs as users write them, which `accelerate` must not slow."""

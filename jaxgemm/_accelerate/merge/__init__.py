"""Computes equal products once, as XLA would have before folding made them differ."""

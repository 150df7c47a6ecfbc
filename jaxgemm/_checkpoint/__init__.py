"""Reads quantized checkpoints. Their formats' quirks end here."""

from jaxgemm._checkpoint.load import load_quantized

__all__ = ["load_quantized"]

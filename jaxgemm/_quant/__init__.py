"""Quantized arrays: their storage, `quantize`, and the checkpoint loader."""

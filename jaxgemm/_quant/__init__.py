"""Quantized arrays: their storage, their operations and `quantize`."""

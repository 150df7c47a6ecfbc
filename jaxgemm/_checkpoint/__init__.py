"""Reads quantized checkpoints. Their formats' quirks end here."""

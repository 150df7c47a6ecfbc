"""Compiles, verifies and times problems on the device."""

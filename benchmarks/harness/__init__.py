"""Compiles programs in several processes, then verifies and times them in one."""

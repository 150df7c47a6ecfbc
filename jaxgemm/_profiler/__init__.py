"""Verifies and times products, for `jaxgemm profile` and for benchmarks/."""

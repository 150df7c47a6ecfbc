"""A seeded differential fuzzer: jaxgemm against float64, and against plain JAX."""

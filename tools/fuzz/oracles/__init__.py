"""What results are held against: NumPy, a float64 twin and plain JAX. The tests use them too."""

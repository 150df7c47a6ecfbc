"""What counts as a correct result."""

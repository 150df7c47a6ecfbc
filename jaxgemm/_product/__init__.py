"""What a product means, whatever runs it."""

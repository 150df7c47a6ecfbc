"""Lists of shapes, each timed against its peers."""

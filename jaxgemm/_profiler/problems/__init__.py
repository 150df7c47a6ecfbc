"""What the profiler runs: each operation's problems, and the spaces that flags span."""

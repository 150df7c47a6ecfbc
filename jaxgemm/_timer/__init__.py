"""The one timer, of `compare`, the profiler and the benchmarks."""

"""The benchmark suites. `python -m benchmarks --help` lists the commands."""

"""Programs to run one at a time. The benchmarks also time the model in llama.py."""

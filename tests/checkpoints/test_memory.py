"""Loading holds less than twice the largest tensor on the host. See also measure_memory.py."""

import tracemalloc

import jax
import jax.numpy as jnp
import pytest
from checkpoints import large

import jaxgemm
from jaxgemm._checkpoint import placement


@pytest.mark.parametrize("format", large.FORMATS)
def test_peak_of_host_allocations(tmp_path, monkeypatch, format):
    largest = large.save(tmp_path, format, 4096, 2048, layers=2)
    # A CPU device may adopt the host's buffer, so stand in for one with memory of its own.
    shapes_only = lambda value, _: jax.tree.map(lambda leaf: jnp.zeros(()), value)  # noqa: E731
    monkeypatch.setattr(placement, "place", shapes_only)
    jaxgemm.load_quantized(tmp_path, dtype="float16")  # imports what it needs

    tracemalloc.start()
    try:
        jaxgemm.load_quantized(tmp_path, dtype="float16")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert largest < peak < 2 * largest

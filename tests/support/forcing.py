"""Runs one product on many kernels, at the price of one compilation."""

import jax
import numpy as np

import jaxgemm
from jaxgemm._base.extension import native
from support.launches import Launches


def run_on_each(names, fn, *args, **options):
    """`fn(*args)` by kernel name. Fails unless exactly those kernels ran."""
    assert names

    def on_each(*args):
        results = {}
        for name in names:
            with jaxgemm.options(kernel=name, **options):
                results[name] = fn(*args)
        return results

    launched = Launches(native())
    results = jax.block_until_ready(jax.jit(on_each)(*args))
    assert set(launched.names) == set(names)
    return results


def stored_as(layout, a, b):
    """`[..., M, K]` and `[..., K, N]` as they lie in memory in that layout."""
    a, b = np.asarray(a), np.asarray(b)
    return (
        np.ascontiguousarray(a.swapaxes(-1, -2) if layout[0] == "m" else a),
        np.ascontiguousarray(b.swapaxes(-1, -2) if layout[1] == "k" else b),
    )


def gemm_in(layout, *operands, **keywords):
    """`gemm` of operands that are `stored_as` that layout."""
    transposes = {"transpose_a": layout[0] == "m", "transpose_b": layout[1] == "k"}
    return jaxgemm.gemm(*operands, **transposes, **keywords)


def bits(array):
    return np.asarray(array).tobytes()


def assert_same_bits(results, expected):
    expected = bits(expected)
    differing = [name for name, result in results.items() if bits(result) != expected]
    assert not differing, f"{len(differing)} of {len(results)} differ: {differing}"


def assert_each_exact(results, expected):
    """Each result is `expected` rounded once to its type. NaN equals NaN."""
    (dtype,) = {result.dtype for result in results.values()}
    expected = np.asarray(expected).astype(dtype).astype(np.float32)
    wrong = [
        name
        for name, result in results.items()
        if not np.array_equal(np.asarray(result).astype(np.float32), expected, equal_nan=True)
    ]
    assert not wrong, f"{len(wrong)} of {len(results)} are wrong: {wrong}"

"""How tests compare a result with the truth."""

import jax
import jax.numpy as jnp
import numpy as np

from tools.fuzz.oracles.arrays import f64

TENSOR_CORE_STEP = 16  # products that one wgmma adds before it truncates the sum


def _compile_quickly(fn):
    return jax.jit(fn, compiler_options={"xla_backend_optimization_level": 0})


def in_float64(fn, *args):
    """The truth: `fn`, written with `jax.numpy`, of pytrees of floats. It runs on the CPU."""
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        return jax.tree.map(np.asarray, _compile_quickly(fn)(*jax.tree.map(f64, args)))


def assert_all_exact(results, expected):
    jax.tree.map(assert_exact, results, expected)


def assert_exact(result, expected):
    """`result` is `expected` rounded once to the result's type. A lone number holds everywhere."""
    if np.ndim(expected):
        assert result.shape == np.shape(expected)
    np.testing.assert_array_equal(f64(result), f64(f64(expected).astype(result.dtype)))


def assert_as_accurate_as_xla(result, *operands, fn=jnp.matmul):
    """`result` is `fn(*operands)`, with at most twice the error of XLA, plus f32 summation noise.

    The truth is `fn` in float64, and XLA's answer is `fn` in f32, rounded to the result's type.
    Both run on the CPU, where a new shape needs no autotuning. The noise term suits operands of
    about unit size, and is far below the error of one more rounding to 16 bits.
    """
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        both = jax.jit(
            lambda *xs: [fn(*(x.astype(dtype) for x in xs)) for dtype in ("float64", "float32")]
        )
        truth, xla = map(np.asarray, both(*map(np.asarray, operands)))
    assert result.shape == truth.shape

    def worst_error(values):
        return np.abs(f64(values) - truth).max(initial=0)

    depth = max((size for operand in operands for size in np.shape(operand)), default=1)
    scale = max(np.abs(truth).max(initial=0), np.sqrt(depth))
    noise = np.finfo(np.float32).eps * (8 + depth / TENSOR_CORE_STEP) * scale
    ours, theirs = worst_error(result), worst_error(xla.astype(result.dtype))
    assert ours <= 2 * theirs + noise, f"error {ours:.3g}, against XLA's {theirs:.3g}"

"""Faults that users of matrix libraries have met. Sharding and batch invariance are elsewhere."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_exact, normal

import jaxgemm

pytestmark = pytest.mark.usefixtures("path")


def gemm(*operands, **keywords):
    return jaxgemm.gemm(*operands, out_dtype="float32", **keywords)


def full(shape, value=1, dtype="bfloat16"):
    return np.broadcast_to(np.asarray(value).astype(jnp.dtype(dtype)), shape)


ONES = full((64, 64))


@pytest.mark.parametrize("beta", [0, 0.0, -0.0, np.array(0.0), np.array(-0.0)], ids=repr)
def test_a_zero_beta_does_not_read_c(beta):
    assert_exact(gemm(ONES, ONES, full((64, 64), np.nan), beta=beta), 64)


@pytest.mark.parametrize("split_k", [None, 1, 2, 7, 64])
def test_partial_sums_are_not_held_in_16_bits(split_k):
    a = np.where(np.arange(16384) < 8192, 64, -64).astype(np.float16)[None]
    a[0, 0] = 65
    with jaxgemm.options(split_k=split_k):
        assert_exact(jaxgemm.gemm(a, full((16384, 64), 1, "float16")), 1)


@pytest.mark.parametrize("split_k", [2, 5, 16])
def test_a_split_applies_the_epilogue_once(split_k):
    with jaxgemm.options(split_k=split_k):
        a, b, c = full((70, 1001)), full((1001, 67)), full((67,), 3)
        result = gemm(a, b, c, alpha=0.5, beta=2, bias=full((67,), -496), activation="relu")
    assert_exact(result, 10.5)


def test_every_run_gives_the_same_bits():
    a, b = normal((4, 16384), "bfloat16"), normal((16384, 256), "bfloat16")
    runs = 200 if a.device.platform == "gpu" else 3  # the CPU's handler is one slow thread
    assert len({np.asarray(gemm(a, b)).tobytes() for _ in range(runs)}) == 1


def test_alpha_scales_the_product_alone():
    c, bias = full((64, 64), 3), full((64,), 8)
    assert_exact(gemm(ONES, ONES, c, alpha=0.5, beta=2, bias=bias), 46)
    assert_exact(jax.jit(lambda x: 0.25 * gemm(x, x, bias=bias))(ONES), 18)


@pytest.mark.parametrize("activation", ["gelu", "gelu_exact"])
def test_gelu_far_from_zero_is_not_nan(activation):
    x = np.resize([12, -12, 96, -96, 2.0**70, -(2.0**70)], (64, 1))
    a = full((64, 64), x * (np.arange(64) == 0))
    zero = np.zeros((64, 64), np.float32)  # its gradient as a bias is each element's slope
    value, pullback = jax.vjp(lambda bias: gemm(a, ONES, bias=bias, activation=activation), zero)
    np.testing.assert_allclose(value, zero + np.maximum(x, 0), rtol=0, atol=1e-6)
    np.testing.assert_allclose(pullback(zero + 1)[0], zero + (x > 0), rtol=0, atol=1e-6)


def test_a_batch_past_the_grid_limit():
    values = (np.arange(70000) % 251)[:, None, None]
    result = gemm(full((70000, 2, 8), values), full((70000, 8, 2)))
    assert_exact(result, np.broadcast_to(8 * values, (70000, 2, 2)))


def test_rows_past_the_grid_limit(path):
    a = jnp.ones((2**24 + 1, 8), "bfloat16")
    if a.device.platform == "cpu":
        pytest.skip("a limit of CUDA's grids, and minutes of work for a CPU")
    assert (gemm(a, full((8, 8))) == 8).all()


def test_an_empty_contraction_overwrites_dirty_memory():
    a, b = full((4, 0)), full((0, 8))
    c, bias = full((4, 8), 3), full((8,))
    for keywords, expected in [
        ({}, 0),
        ({"c": c, "beta": 2, "bias": bias}, 7),
        ({"c": c, "beta": -2, "bias": bias, "activation": "relu"}, 0),
    ]:
        jnp.full((4, 8), jnp.nan, "float32").block_until_ready().delete()
        assert_exact(gemm(a, b, **keywords), np.full((4, 8), expected))


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("kernel", [None, "*_padded_*", "*_realigned_*", "*_direct_*"])
def test_unaligned_rows(transpose_a, transpose_b, kernel):
    rows, columns = np.arange(1, 4)[:, None], np.arange(1, 6)
    a, b = full((3, 67), rows, "float16"), full((67, 5), columns, "float16")
    a, b = a.T if transpose_a else a, b.T if transpose_b else b
    with jaxgemm.options(kernel=kernel):
        result = gemm(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    assert_exact(result, 67 * rows * columns)


@pytest.mark.parametrize("addend", ["c", "bias"])
def test_unaligned_base_pointers(addend):
    sliced = jax.jit(lambda v: gemm(v[1:].reshape(64, 64), ONES, **{addend: v[1:65]}))
    offsets = np.arange(1, 65) % 7
    assert_exact(sliced(full((4097,), np.arange(4097) % 7)), 189 + offsets[:, None] + offsets)


@pytest.mark.parametrize("mapped", list(itertools.product([0, None], repeat=4))[:-1], ids=str)
def test_vmap_over_each_subset_of_operands(mapped):
    fills = np.array([1, 2, 3])
    shapes = [(8, 64), (64, 8), (), (8,)]
    operands = [
        full(shape) if axis is None else np.stack([full(shape, fill) for fill in fills])
        for shape, axis in zip(shapes, mapped, strict=True)
    ]
    fn = jax.vmap(lambda a, b, alpha, bias: gemm(a, b, alpha=alpha, bias=bias), mapped)
    result = jax.jit(fn)(*operands)
    a, b, alpha, bias = (1 if axis is None else fills for axis in mapped)
    assert_exact(result, np.broadcast_to((64 * a * b * alpha + bias)[:, None, None], (3, 8, 8)))


def test_full_precision_is_not_ignored():
    a, b = np.float32(1 + 2.0**-20) * np.eye(64, dtype="f4"), full((64, 64), 1, "float32")
    assert_exact(gemm(a, b, precision="highest"), 1 + 2.0**-20)
    with jax.default_matmul_precision("float32"):
        assert_exact(gemm(a, b), 1 + 2.0**-20)

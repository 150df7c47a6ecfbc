"""Faults that users of quantized weights have met. Those of checkpoint files are elsewhere."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType, Mesh, NamedSharding
from support import assert_exact, normal
from support.exact_weights import ran_mixed_kernels

import jaxgemm
from jaxgemm import QuantizedArray, gemm


def grouped(depth, code, zero, scale, order=None):
    """`[depth, 64]` in groups of 128. Each of `zero` and `scale` broadcasts to `[groups, 64]`."""
    shape = (depth // 128, 64)
    return QuantizedArray(
        np.full((depth, 64), code, jnp.uint4),
        np.full(shape, scale, np.float16),
        np.full(shape, zero, np.uint8),
        block=(128, 1),
        order=order,
    )


def ones(depth):
    return np.ones((1, depth), np.float16)


def with_k_over_two_devices(a, q, axis_type):
    mesh = Mesh(jax.devices("cpu")[:2], ("k",), axis_types=(axis_type,))
    with jax.set_mesh(mesh):
        a, q = jax.device_put(a, P(None, "k")), q.shard(NamedSharding(mesh, P("k")))
        return gemm(a, q, out_sharding=P() if mesh.explicit_axes else None)


@pytest.mark.parametrize(("zero", "expected"), [(8, 128), (7, 256)])
def test_the_zero_point_is_subtracted_as_given(path, launched, zero, expected):
    assert_exact(gemm(ones(256), grouped(256, 9, zero, 0.5)), expected)
    assert ran_mixed_kernels(launched) == (path == "kernels")


def test_a_zero_point_does_not_wrap(path, launched):
    result = gemm(ones(128), grouped(128, 3, [0, 15] * 32, 1))
    assert_exact(result, [[384, -1536] * 32])
    assert ran_mixed_kernels(launched) == (path == "kernels")


def act_order_case():
    groups = np.arange(256) % 2
    q = grouped(256, 9, 8, [[1], [4]], order=np.argsort(groups, kind="stable"))
    return (1 - groups).astype(np.float16)[None], q


def test_act_order_is_kept(path, launched):
    assert_exact(gemm(*act_order_case()), 128)
    assert ran_mixed_kernels(launched) == (path == "kernels")


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_act_order_is_kept_over_a_split_k(path, axis_type):
    assert_exact(with_k_over_two_devices(*act_order_case(), axis_type), 128)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_shard_that_cuts_a_group(path, axis_type):
    q = grouped(384, 9, 8, [[1], [2], [4]])
    assert_exact(with_k_over_two_devices(ones(384), q, axis_type), 896)


@pytest.mark.parametrize("split_k", [None, 1, 2, 7, 64])
def test_partial_sums_are_not_held_in_16_bits(path, launched, split_k):
    a = np.where(np.arange(16384) < 8192, 64, -64).astype(np.float16)[None]
    a[0, 0] = 65
    with jaxgemm.options(split_k=split_k):
        assert_exact(gemm(a, grouped(16384, 9, 8, 1)), 1)
    assert ran_mixed_kernels(launched) == (path == "kernels")


def test_every_run_gives_the_same_bits(path, launched):
    a = normal((4, 16384), "float16")
    q = jaxgemm.quantize(normal((16384, 256), "float16"), jnp.int4, block=(128, 1))
    runs = 200 if a.device.platform == "gpu" else 2  # the CPU's handler is one slow thread
    results = {np.asarray(gemm(a, q, out_dtype="float32")).tobytes() for _ in range(runs)}
    assert len(results) == 1
    assert ran_mixed_kernels(launched) == (path == "kernels")


def test_the_batch_size_does_not_change_a_row(on_kernels, launched):
    q = jaxgemm.quantize(normal((1024, 16), "bfloat16"), jnp.int4, block=(128, 1))
    rows = np.asarray(normal((300, 1024), "bfloat16"))
    with jaxgemm.options(batch_invariant=True):
        results = [gemm(rows[-m:], q, out_dtype="float32") for m in (1, 7, 128, 300)]
    assert len({np.asarray(result)[-1].tobytes() for result in results}) == 1
    assert ran_mixed_kernels(launched)

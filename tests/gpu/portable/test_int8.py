"""int8 by int8: sums and epilogues that wrap, and interleaved operands."""

import jax
import numpy as np
import pytest
from support import assert_exact
from support.forcing import assert_each_exact
from support.groups import INSTANCES, each
from support.guard_bands import launch_guarded
from support.kernel_table import both_reductions
from support.programs import cuda_ops

import jaxgemm

pytestmark = pytest.mark.gpu

each_instance = each("instance", [x for x in INSTANCES if x.is_integer])


def i64(values):
    return np.asarray(values).astype(np.int64)


def assert_wrapped(result, exact, what=""):
    assert result.dtype == np.int32
    np.testing.assert_array_equal(result, exact.astype(np.int32), what)


@each_instance
def test_a_sum_past_31_bits_wraps(instance):
    m, k, n = 3, 2**17 + 4096, 16
    a, b = np.full((m, k), -128, np.int8), np.full((k, n), -128, np.int8)
    a[1], b[:, 1] = 127, 127
    exact = (i64(a) @ i64(b))[None]
    assert exact.max() >= 2**31 and exact.min() < -(2**31)
    problem = instance.matrices(m, k, n)
    name = instance.pick(problem)
    unsplit = {"kernel": name, "split_k": 1, "workspace_bytes": 0}
    for request in [unsplit, *both_reductions(problem, name, 3).values()]:
        ran, result = launch_guarded(problem, {"a": a, "b": b}, {}, **request)
        assert ran == name
        assert_wrapped(result, exact, str(request))


@each_instance
def test_a_float_result_rounds_the_exact_sum_once(instance):
    # Past 2^24, where f32 would lose the low bits of each partial sum.
    a, b = instance.inexact((24, 4096)) | 96, instance.inexact((4096, 48)) | 96
    a, b = a & 127, b & 127
    problem = instance.matrices(24, 4096, 48, out_dtype="float32")
    requests = both_reductions(problem, instance.pick(problem), 5)
    results = {}
    for way, request in requests.items():
        name, results[way] = launch_guarded(problem, {"a": a, "b": b}, {}, **request)
        assert name == request["kernel"]
    assert_each_exact(results, (i64(a) @ i64(b))[None])


@pytest.mark.parametrize("split_k", [1, 3])
@each_instance
def test_the_integer_epilogue_wraps(launched, instance, split_k):
    m, k, n = 67, 587, 139
    a, b = instance.inexact((m, k)), instance.inexact((k, n))
    rng = np.random.default_rng(0)
    c, bias = (rng.integers(-(2**31), 2**31, shape).astype(np.int32) for shape in [(m, n), (n,)])
    alpha, beta = 2**24 + 1, -(2**30) - 3  # neither is an f32

    @jax.jit
    def products(a, b, c, bias, traced_alpha, traced_beta):
        return (
            instance.gemm(a, b, c, alpha=alpha, beta=beta, bias=bias),
            instance.gemm(
                a, b, c, alpha=traced_alpha, beta=traced_beta, bias=bias, activation="relu"
            ),
        )

    with jaxgemm.options(split_k=split_k):
        plain, rectified = products(a, b, c, bias, np.int32(alpha), np.int32(beta))
    assert instance.ran(launched)
    exact = (alpha * (i64(a) @ i64(b)) + beta * i64(c) + bias).astype(np.int32)
    assert_wrapped(plain, exact)
    assert_wrapped(rectified, exact.clip(0))


def interleaved(a, b):
    axes = ((0, 2), (0, 2)), ((), ())
    return jaxgemm.dot_general(a, b, axes, preferred_element_type="int32")


@each_instance
def test_interleaved_operands(launched, instance):
    # Fewer runs than a stage holds, a part of a stage over, and enough for every stage.
    sizes = [(1, 8, 8), (3, 67, 139), (21, 144, 80)]
    pairs = [
        (instance.inexact((runs, m, 32), 1), instance.inexact((runs, n, 32), 2))
        for runs, m, n in sizes
    ]
    for split_k in (1, 3):
        with jaxgemm.options(kernel=instance.glob, split_k=split_k):
            results = jax.jit(lambda pairs: [interleaved(*pair) for pair in pairs])(pairs)
        for result, (a, b) in zip(results, pairs, strict=True):
            assert_exact(result, np.einsum("omk,onk->mn", i64(a), i64(b)))
    assert instance.ran(launched) and launched.names_match("*_align16")


def test_interleaved_operands_are_read_in_place_on_the_tensor_cores(launched):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, (16, rows, 32), np.int8) for rows in (264, 200))
    ops = cuda_ops(interleaved, a, b)
    assert ops["jaxgemm_gemm"] == 1 and not ops["transpose"]
    assert_exact(interleaved(a, b), np.einsum("omk,onk->mn", i64(a), i64(b)))
    assert launched.names_match("sm?0_*mma_int8_*_align16")

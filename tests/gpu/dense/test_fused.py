"""Bias, activations and saved pre-activations, on the dense and the mixed-input kernels."""

import itertools

import jax
import numpy as np
import pytest
from support import f64, in_float64, integers, normal
from support.einsum import Einsum
from support.forcing import assert_same_bits, run_on_each
from support.fused import ACTIVATIONS, assert_all_close, plain_layer, saving, with_pullback
from support.fused_problem import Fused
from support.fused_values import (
    FusedValues,
    assert_activated,
    base_offsets,
    check_addresses_change_no_bit,
    check_kernels,
    check_kernels_agree,
)
from support.kernel_table import LAYOUTS, TENSOR_CORES, distinct_ways, is_portable, kind
from support.mixed_problem import MixedProblem
from support.problems import HALF_TYPES, RESULT_TYPES

import jaxgemm
from jaxgemm._base.devices import planning_device

pytestmark = pytest.mark.gpu

SIZES = {"aligned": (136, 200, 328), "odd": (137, 203, 331)}
BIASES = ["n", "m", "mn", "bn", "bmn", ""]
INT4 = {"code": "uint4", "block": (128, 1), "zero": "uint8"}
each_size = pytest.mark.parametrize("sizes", SIZES.values(), ids=list(SIZES))
each_activation = pytest.mark.parametrize("activation", ACTIVATIONS)


def one_of_each_kind(problem):
    return list({kind(name): name for name in problem.kernels()}.values())


@each_size
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_every_dense_kernel(native, dtype, layout, sizes):
    product = Einsum.matrices(*sizes, layout, dtype=dtype, out_dtype=dtype)
    for problem in (
        Fused(product, "gelu", "n", dtype, saves=True),
        Fused(product, "relu", "m", "float32"),
    ):
        names = [*problem.kernels(every=True), native.REFERENCE_KERNEL]
        FusedValues(problem).check(names)


@pytest.mark.parametrize("side", "ab")
@pytest.mark.parametrize("wide", HALF_TYPES)
@pytest.mark.parametrize("sizes", [(24, 384, 144), (137, 256, 131)], ids=str)
def test_every_mixed_kernel(sizes, wide, side, portable):
    product = MixedProblem(*sizes, **INT4, wide=wide, side=side, out_dtype=wide, portable=portable)
    check_kernels(Fused(product, "gelu", "n", wide, saves=True), every=True)
    check_kernels(Fused(product.but(block=(None, 1)), "relu", "m"), every=True)


@each_size
@pytest.mark.parametrize("bias", BIASES)
def test_each_shape_and_type_of_bias_with_each_type_of_result(bias, sizes):
    # A vector along N has its own code. The other shapes share the pairs of types out.
    pairs = list(itertools.product(RESULT_TYPES, RESULT_TYPES))
    for bias_dtype, out_dtype in pairs if bias == "n" else pairs[BIASES.index(bias) % 2 :: 2]:
        problem = Fused(Einsum.matrices(*sizes, batch=2, out_dtype=out_dtype), "", bias, bias_dtype)
        FusedValues(problem).check(one_of_each_kind(problem))


@pytest.mark.parametrize("side", "ab")
@pytest.mark.parametrize("bias", BIASES)
def test_each_shape_and_type_of_bias_with_narrow_weights(bias, side, portable):
    for m, dtype in zip((9, 40, 137), RESULT_TYPES, strict=True):
        product = MixedProblem(m, 256, 144, **INT4, side=side, batch=2, out_dtype=dtype)
        check_kernels(Fused(product.but(portable=portable), "relu", bias, dtype))


@each_size
@pytest.mark.parametrize("scale", BIASES)
def test_each_shape_and_type_of_scale_alone_and_before_a_bias(scale, sizes, portable):
    """A matrix is the finish pass's work."""
    for dtype, bias in zip(RESULT_TYPES, (None, "n", "m"), strict=True):
        mixed = MixedProblem(sizes[0] // (1 if bias else 8), 256, sizes[2], **INT4, batch=2)
        problem = Fused(mixed.but(portable=portable), "relu", bias, dtype, d_scale=scale)
        check_kernels(problem.but(saves=bias == "m"))
        problem = problem.but(product=Einsum.matrices(*sizes, batch=2, c_dtype=dtype))
        names = list(problem.plan().estimates)
        FusedValues(problem).check([x for x in names if is_portable(x) == portable])


@pytest.mark.parametrize("scale", ["m", "n", "mn"])
def test_a_scale_meets_the_whole_sum_wherever_slices_are_added(scale):
    problem = Fused(Einsum.matrices(72, 1024, 136), "tanh", "n", d_scale=scale)
    names = problem.kernels(every=True, split_k=4)
    FusedValues(problem).check([{"kernel": name, "split_k": 4} for name in names])


def test_a_result_that_runs_along_m():
    product = Einsum("bmk,bkn->bnm", {"b": 2, "m": 136, "k": 200, "n": 72})
    for bias in BIASES:
        check_kernels(Fused(product, "silu", bias, "bfloat16", saves=True))


@each_size
@each_activation
@pytest.mark.parametrize("out_dtype", RESULT_TYPES)
def test_each_activation_with_c_and_what_it_saves(out_dtype, activation, sizes):
    for c_dtype, saves in [(None, False), (None, True), (out_dtype, True)]:
        types = {"c_dtype": c_dtype, "out_dtype": out_dtype}
        for product in (Einsum.matrices(*sizes, **types), MixedProblem(19, 256, sizes[2], **types)):
            problem = Fused(product, activation, "n", saves=saves)
            FusedValues(problem).check(one_of_each_kind(problem))


@each_activation
def test_each_activation_over_its_whole_range(activation):
    far = [12, 96, 2.0**70, float(np.finfo(np.float32).max)]
    z = np.float32([*np.linspace(-16, 16, 64 * 256 - 8), *far, *np.negative(far)])
    for product in (Einsum.matrices(64, 64, 256, out_dtype="float32"), MixedProblem(64, 64, 256)):
        problem = Fused(product, activation, "mn")
        values = FusedValues(problem)
        values.buffers["a"] = np.zeros_like(values.buffers["a"])
        values.buffers["bias"] = z.reshape(problem.shape("bias")).copy()
        values.buffers["bias"][0, 0, 0] = np.nan
        for request, results in values.force(one_of_each_kind(problem)):
            assert np.isnan(results.ravel()[0])
            assert_activated([results.ravel()[1:]], activation, [f64(z[1:])], what=request)


@pytest.mark.parametrize(
    "sizes", [(1, 64, 1), (200, 72, 1), (1, 1000, 333), (65, 8, 72), (129, 1, 200)], ids=str
)
def test_edge_sizes(sizes):
    for bias in ("n", "m"):
        check_kernels(Fused(Einsum.matrices(*sizes), "gelu", bias, "bfloat16", saves=True))


@pytest.mark.parametrize("excess", [0, 1])
def test_several_tiles_a_block_each_with_its_own_bias(excess):
    m, n = 128 * (planning_device(None).sm_count // 4) + 8 + excess, 2600 + excess
    product = Einsum.matrices(m, 136 + excess, n)
    check_kernels(Fused(product, "relu", "n", "bfloat16", saves=True))
    check_kernels(Fused(Einsum.matrices(72, 64, 136 + excess, batch=300), "relu", "bm"))
    check_kernels(Fused(MixedProblem(300 + excess, 128, m, **INT4), "relu", "n", saves=True))


@pytest.mark.parametrize("out_dtype", ["bfloat16", "float32"])
def test_a_split_applies_the_epilogue_once_in_each_reduction(out_dtype):
    types, reductions = {"c_dtype": "bfloat16", "out_dtype": out_dtype}, set()
    for product in (
        Einsum.matrices(136, 584, 72, batch=2, **types),
        Einsum.matrices(37, 1499, 45, **types),
        MixedProblem(9, 2560, 144, **INT4, **types),
        MixedProblem(40, 2560, 131, "int8", block=(None, 1), side="a", **types),
    ):
        problem = Fused(product, "gelu", "n", saves=True)
        ways = distinct_ways(problem, problem.kernels(every=True), [3, 10])
        FusedValues(problem).check(ways.values())
        reductions |= {way[-1] for way in ways}
    assert reductions >= {"serial", "block", "cluster", "workspace"}


def test_a_streamed_k_applies_the_epilogue_once():
    product = MixedProblem(8, 3584, 128 * (planning_device(None).sm_count + 3), **INT4)
    problem = Fused(product, "silu", "n", saves=True)
    assert problem.plan().reduction == "stream"
    FusedValues(problem).check([problem.plan().kernel])


EVERYTHING = {
    "dense": Einsum.matrices(136, 584, 72, c_dtype="bfloat16"),
    "dense to f32": Einsum.matrices(8, 4096, 136, "kk", dtype="float16", out_dtype="float32"),
    "int4": MixedProblem(8, 2048, 160, **INT4, c_dtype="float32", out_dtype="bfloat16"),
}


@pytest.mark.parametrize("product", EVERYTHING.values(), ids=list(EVERYTHING))
def test_any_address_is_right_and_changes_no_bit(product):
    problem = Fused(product, "gelu", "n", "bfloat16", saves=True)
    values = FusedValues(problem)
    for offsets in base_offsets(problem):
        values.check(problem.kernels(offsets), offsets)
    check_addresses_change_no_bit(problem)


@each_activation
def test_all_kernels_give_the_same_bits(activation):
    for product in EVERYTHING.values():
        check_kernels_agree(Fused(product, activation, "n", saves=True))


@each_size
def test_every_term_at_once_through_gemm(native, sizes):
    m, k, n = sizes
    a, b = integers((m, k), "bfloat16"), integers((k, n), "bfloat16")
    c, bias = integers((m, n), "bfloat16"), integers((n,), "float32")

    def products(a, b, c, bias, alpha):
        keywords = {"bias": bias, "activation": "gelu_exact"}
        return (
            [jaxgemm.gemm(a, b, c, alpha=alpha, beta=-0.5, **keywords)],
            [jaxgemm.gemm(a, b, c, alpha=1 / 16, beta=-8 * alpha, out_dtype="f4", **keywords)],
            saving(a / 16, b, **keywords),
            saving(a / 16, b, **keywords, out_dtype="float32"),
        )

    names = [*one_of_each_kind(Fused(Einsum.matrices(*sizes))), native.REFERENCE_KERNEL]
    z = f64(a) @ f64(b) / 16 + f64(bias)
    for name, each in run_on_each(names, products, a, b, c, bias, np.float32(1 / 16)).items():
        for results, total in zip(each, [z - f64(c) / 2] * 2 + [z] * 2, strict=True):
            assert_activated(results, "gelu_exact", [total], what=name)


@pytest.mark.parametrize("out_dtype", ["bfloat16", "float32"])
def test_gradients_come_from_what_the_kernel_saved(launched, out_dtype):
    shapes = (2, 137, 200), (200, 328), (328,)
    arguments = [normal(shape, "bfloat16") / 4 for shape in shapes]
    cotangent = normal((2, 137, 328), out_dtype)

    def layer(name):
        return lambda x, w, bias: jaxgemm.gemm(
            x, w, bias=bias, activation=name, out_dtype=out_dtype
        )

    def of_each(make):
        return lambda *args: [with_pullback(make(name))(*args) for name in ACTIVATIONS]

    results = jax.jit(of_each(layer))(arguments, cotangent)
    assert len(launched.names) >= 2 * len(ACTIVATIONS) and launched.names_match(TENSOR_CORES)
    assert_all_close(results, in_float64(of_each(plain_layer), arguments, cotangent), 3, "bfloat16")


def test_a_row_does_not_depend_on_its_batch(launched):
    x, w = normal((1000, 4096), "bfloat16") / 32, normal((4096, 256), "bfloat16")
    x, bias = np.asarray(x), normal((256,), "float32")

    @jax.jit
    def last_rows(batches, w, bias):
        keywords = {"bias": bias, "activation": "gelu", "out_dtype": "float32"}
        return {m: jaxgemm.gemm(x, w, **keywords)[-1] for m, x in batches.items()}

    with jaxgemm.options(batch_invariant=True):
        rows = last_rows({m: x[-m:] for m in (1, 7, 128, 1000)}, w, bias)
    assert launched.names_match(TENSOR_CORES)
    assert_same_bits(rows, rows[1])

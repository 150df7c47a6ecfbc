"""Gated products on the dense and the mixed-input kernels."""

import functools

import jax
import numpy as np
import pytest
from support import f64, in_float64, integers, normal
from support.einsum import Einsum
from support.exact_weights import ran_mixed_kernels
from support.forcing import assert_same_bits, run_on_each
from support.fused import ACTIVATIONS, assert_all_close, plain_gated, saving, with_pullback
from support.fused_problem import Fused
from support.fused_values import (
    FusedValues,
    assert_activated,
    base_offsets,
    check_addresses_change_no_bit,
    check_kernels,
    check_kernels_agree,
)
from support.kernel_table import LAYOUTS, TENSOR_CORES, distinct_ways
from support.mixed_problem import MixedProblem
from support.mixed_values import gemm_operands
from support.problems import HALF_TYPES, RESULT_TYPES

import jaxgemm
from jaxgemm import gated_gemm
from jaxgemm._base.devices import planning_device

pytestmark = pytest.mark.gpu

SIZES = {"aligned": (136, 456, 328), "odd": (137, 459, 331)}
ENCODINGS = {
    "int4 groups": {"code": "uint4", "block": (128, 1), "zero": "uint8"},
    "int4 small groups": {"code": "int4", "block": (32, 1), "scale": "float32"},
    "int4 channels": {"code": "int4", "block": (None, 1)},
    "int8 groups": {"code": "int8", "block": (128, 1), "zero": "int8"},
    "int8 channels": {"code": "int8", "block": (None, 1), "zero": "int8", "scale": "float32"},
    "fp8 blocks": {"code": "float8_e4m3fn", "block": (128, 128), "scale": "float32"},
    "mxfp4": {"code": "float4_e2m1fn", "block": (32, 1), "scale": "float8_e8m0fnu"},
    "raw int8": {"code": "int8"},
}
INT4 = ENCODINGS["int4 groups"]
each_size = pytest.mark.parametrize("sizes", SIZES.values(), ids=list(SIZES))
each_encoding = pytest.mark.parametrize("encoding", ENCODINGS.values(), ids=list(ENCODINGS))


def gated(product, activation="relu", saves=False):
    return Fused(product, activation, gated=True, saves=saves)


@each_size
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_every_dense_kernel(native, dtype, layout, sizes):
    product = Einsum.matrices(*sizes, layout, dtype=dtype, out_dtype=dtype)
    for problem in (gated(product), gated(product, "silu", saves=True)):
        FusedValues(problem).check([*problem.kernels(every=True), native.REFERENCE_KERNEL])


@pytest.mark.parametrize("wide", HALF_TYPES)
@pytest.mark.parametrize("sizes", [(24, 640, 144), (137, 384, 131)], ids=str)
def test_every_mixed_kernel(native, sizes, wide, portable):
    product = MixedProblem(*sizes, **INT4, wide=wide, out_dtype=wide, portable=portable)
    for problem in (gated(product), gated(product, "silu", saves=True)):
        FusedValues(problem).check([*problem.kernels(every=True), native.REFERENCE_KERNEL])


@each_encoding
def test_each_encoding_from_one_row_to_many(encoding):
    for index, m in enumerate([1, 8, 19, 64, 130, 700]):
        wide = HALF_TYPES[index % 2] if encoding is not ENCODINGS["mxfp4"] else "bfloat16"
        product = MixedProblem(m, 384, 272, **encoding, wide=wide, out_dtype=wide)
        check_kernels(gated(product, saves=index % 3 == 0))


@each_encoding
def test_each_encoding_with_odd_sizes_other_layouts_and_a_batch(encoding, portable):
    product = MixedProblem(19, 331, 131, **encoding, batch=2, portable=portable)
    for layout in ({}, {"codes_axes": "nk"}, {"x_axes": "km"}):
        check_kernels(gated(product.but(**layout), saves=True))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("out_dtype", RESULT_TYPES)
def test_each_activation_and_type_of_result(out_dtype, activation):
    for product in (
        Einsum.matrices(72, 136, 200, batch=2, out_dtype=out_dtype),
        Einsum.matrices(67, 131, 77, out_dtype=out_dtype),
        MixedProblem(19, 256, 144, **INT4, out_dtype=out_dtype),
    ):
        for saves in (False, True):
            check_kernels(gated(product, activation, saves))


@pytest.mark.parametrize(
    "sizes", [(1, 64, 1), (200, 72, 1), (1, 1000, 333), (65, 8, 72), (129, 1, 200)], ids=str
)
def test_edge_sizes(sizes):
    for layout in ("kn", "kk"):
        check_kernels(gated(Einsum.matrices(*sizes, layout), saves=True))
    check_kernels(gated(MixedProblem(*sizes, "int8"), saves=True))


@pytest.mark.parametrize("excess", [0, 1])
def test_several_tiles_a_block(excess):
    long = 128 * (planning_device(None).sm_count // 4) + 8 + excess
    check_kernels(gated(Einsum.matrices(long, 136 + excess, 1320 + excess), saves=True))
    check_kernels(gated(Einsum.matrices(72, 64, 72 + excess, "kk", batch=300)))
    check_kernels(gated(MixedProblem(300 + excess, 128, long + 8, **INT4, out_dtype="bfloat16")))


@pytest.mark.parametrize("saves", [False, True])
@pytest.mark.parametrize("out_dtype", ["bfloat16", "float32"])
def test_a_split_gates_once_in_each_reduction(out_dtype, saves):
    reductions = set()
    for product in (
        Einsum.matrices(136, 584, 72, batch=2, out_dtype=out_dtype),
        Einsum.matrices(37, 1499, 45, "kk", out_dtype=out_dtype),
        MixedProblem(9, 2560, 144, **INT4, out_dtype=out_dtype),
        MixedProblem(40, 2560, 131, **ENCODINGS["int8 channels"], out_dtype=out_dtype),
    ):
        problem = gated(product, saves=saves)
        ways = distinct_ways(problem, problem.kernels(every=True), [3, 10])
        FusedValues(problem).check(ways.values())
        reductions |= {way[-1] for way in ways}
    assert reductions >= {"serial", "workspace"}


def test_decoding_a_wide_layer():
    product = MixedProblem(8, 2304, 128 * (planning_device(None).sm_count + 3), **INT4)
    problem = gated(product, "silu")
    FusedValues(problem).check([problem.plan().kernel])


SAMPLES = {
    "dense": Einsum.matrices(136, 584, 72),
    "dense to f32": Einsum.matrices(8, 4096, 136, "kk", dtype="float16", out_dtype="float32"),
    "int4": MixedProblem(8, 2048, 160, **INT4, out_dtype="bfloat16"),
    "int8": MixedProblem(136, 512, 160, **ENCODINGS["int8 groups"], wide="float16"),
}
each_sample = pytest.mark.parametrize("product", SAMPLES.values(), ids=list(SAMPLES))


@each_sample
def test_any_address_is_right_and_changes_no_bit(product):
    problem = gated(product, "silu", saves=True)
    values = FusedValues(problem)
    for offsets in base_offsets(problem):
        values.check(problem.kernels(offsets), offsets)
    check_addresses_change_no_bit(problem)


@each_sample
def test_all_kernels_give_the_same_bits(product):
    check_kernels_agree(gated(product, "gelu", saves=True))


@each_size
def test_dense_weights_through_the_api(sizes):
    m, k, n = sizes
    x, gate, up = integers((m, k), "float16") / 32, *(integers((k, n), "f2", i) for i in (1, 2))

    def products(x, gate, up):
        return [gated_gemm(x, gate, up)], saving(x, gate, up=up, activation="silu", out_dtype="f4")

    names = gated(Einsum.matrices(*sizes, dtype="float16")).kernels()
    sums = [f64(x) @ f64(w) for w in (gate, up)]
    for name, each in run_on_each(names, products, x, gate, up).items():
        for results in each:
            assert_activated(results, "silu", sums, what=name)


@each_encoding
def test_quantized_weights_through_the_api(launched, encoding):
    problem = gated(MixedProblem(8, 512, 144, **encoding, out_dtype="bfloat16"), "silu")
    values = FusedValues(problem)
    (x, gate), (_, up) = map(gemm_operands, values.branches)
    result = gated_gemm(x, gate, up)
    assert ran_mixed_kernels(launched)
    (name,) = launched.names
    values.assert_right([np.asarray(result)[None]], name)


def test_gradients_come_from_what_the_kernel_saved(launched):
    shapes = (2, 137, 200), (200, 328), (200, 328), (2, 137, 328)
    *arguments, cotangent = (normal(x, "bfloat16", seed) / 4 for seed, x in enumerate(shapes))

    def of_each(make):
        return lambda *args: [with_pullback(make(name))(*args) for name in ACTIVATIONS]

    ours = of_each(lambda name: functools.partial(gated_gemm, activation=name))
    results = jax.jit(ours)(arguments, cotangent)
    assert len(launched.names) >= 5 * len(ACTIVATIONS) and launched.names_match(TENSOR_CORES)
    assert_all_close(results, in_float64(of_each(plain_gated), arguments, cotangent))


@pytest.mark.parametrize("quantized", [False, True])
def test_a_row_does_not_depend_on_its_batch(launched, quantized):
    x = np.asarray(normal((1000, 4096), "bfloat16") / 32)
    weights = [normal((4096, 256), "bfloat16", seed) for seed in (1, 2)]
    if quantized:
        weights = [jaxgemm.quantize(w, "int4", block=(128, 1)) for w in weights]

    @jax.jit
    def last_rows(batches, gate, up):
        return {m: gated_gemm(x, gate, up)[-1] for m, x in batches.items()}

    with jaxgemm.options(batch_invariant=True):
        rows = last_rows({m: x[-m:] for m in (1, 7, 128, 1000)}, *weights)
    assert launched.names_match(TENSOR_CORES) and ran_mixed_kernels(launched) == quantized
    assert_same_bits(rows, rows[1])

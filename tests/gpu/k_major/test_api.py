"""What the public API runs for f32, 8-bit and unlike operands, and under transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_all_exact, assert_exact, f64, integers
from support.accelerated import stacked
from support.exact_weights import weights
from support.forcing import assert_same_bits, bits, gemm_in, run_on_each, stored_as
from support.fused import with_pullback
from support.groups import each
from support.kernel_table import LAYOUTS, distinct_ways
from support.modes import (
    E4M3,
    E5M2,
    FAST_FP8,
    FP8,
    INT8,
    SPLIT_F32,
    TF32,
    each_mode,
    each_unsplit_mode,
)
from support.special_values import as_tf32, without_ties

import jaxgemm
from jaxgemm import accelerate, gemm, options

pytestmark = pytest.mark.gpu

# The mode, then the codes and the block of a[M, K] and of b[K, N].
QUANTIZED = {
    "int8 rows": (INT8, ("int8", (1, None)), ("uint8", (None, 1))),
    "fp8 tensors": (FP8, (E5M2, (None, None)), (E4M3, (None, None))),
    "fp8 rows": (FP8, (E4M3, (1, None)), (E4M3, (None, 1))),
    "fp8 blocks": (FP8, (E4M3, (1, 128)), (E4M3, (128, 128))),
    "fp8 groups": (FP8, (E5M2, (1, 128)), (E4M3, (128, 1))),
}
each_quantized = pytest.mark.parametrize("name", QUANTIZED)


def quantized(name, a_shape, b_shape):
    """The mode, both operands, and their values."""
    mode, *encodings = QUANTIZED[name]
    pairs = [
        weights(shape, *encoding, scale="float32", seed=seed)
        for seed, (shape, encoding) in enumerate(zip((a_shape, b_shape), encodings, strict=True))
    ]
    return mode, *zip(*pairs, strict=True)


@each_mode
def test_every_name_can_be_forced(mode):
    a, b = integers((80, 144), mode.dtype), integers((48, 144), mode.dtype)
    for layout, names in mode.names_by_layout().items():
        product = functools.partial(gemm_in, layout, precision=mode.jax_precision)
        for result in run_on_each(names, product, *stored_as(layout, a, b.T)).values():
            assert result.dtype == mode.out_dtype
            assert_exact(result, f64(a) @ f64(b).T)


@each_mode
def test_each_layout_runs_on_its_mode_by_the_planners_choice(launched, mode):
    sizes = [(1040, 1024, 1072)] + ([] if mode == SPLIT_F32 else [(16, 1024, 528), (67, 203, 37)])
    pairs = [(integers((m, k), mode.dtype), integers((k, n), mode.dtype)) for m, k, n in sizes]
    stored = [{layout: stored_as(layout, *pair) for layout in LAYOUTS} for pair in pairs]
    product = functools.partial(gemm_in, precision=mode.jax_precision, out_dtype=mode.sum_dtype)
    each = jax.jit(lambda stored: [{x: product(x, *own[x]) for x in own} for own in stored])
    # XLA would take the thin ones, and any f32 kernel would keep them exact.
    with jaxgemm.options(kernel=mode.glob if mode == TF32 else "*"):
        results = each(stored)
    assert mode.ran(launched)
    for of_pair, (a, b) in zip(results, pairs, strict=True):
        assert_exact(of_pair["kk"], f64(a) @ f64(b))
        assert_same_bits(of_pair, of_pair["kk"])


@each_quantized
def test_quantized_pairs_with_short_edge_blocks_transposed_and_mapped(launched, name):
    mode, (a, b), (a_values, b_values) = quantized(name, (2, 139, 400), (2, 400, 272))
    bias = integers((272,), "float32")

    @jax.jit
    def products(a, b, bias):
        in_f32 = functools.partial(gemm, out_dtype="float32")
        return (
            gemm(a, b, bias=bias, activation="relu", out_dtype="bfloat16"),
            in_f32(b, a, transpose_a=True, transpose_b=True),
            jax.vmap(in_f32, (0, None))(a, b[1]),
        )

    total = a_values @ b_values
    expected = (total + f64(bias)).clip(0), total.mT, a_values @ b_values[1]
    assert_all_exact(products(a, b, bias), expected)
    assert mode.ran(launched)


def check_stack_is_read_in_place(layer, x, stack, expected):
    @accelerate
    def scanned(x, stack):
        return jax.lax.map(lambda w: layer(x, w), stack)

    (roles,) = stacked(scanned, x, stack)
    assert roles.startswith("b")
    assert_exact(jax.jit(scanned)(x, stack), expected)


@each_mode
def test_layers_are_read_from_their_stacks(launched, mode):
    for layout, m, k, n in [("kk", 80, 256, 144), ("kn", 67, 131, 37)]:
        x, w = integers((m, k), mode.dtype), integers((3, k, n), mode.dtype)
        layer = functools.partial(mode.gemm, layout=layout, out_dtype=mode.sum_dtype)
        check_stack_is_read_in_place(layer, *stored_as(layout, x, w), f64(x) @ f64(w))
    assert mode.ran(launched)


@pytest.mark.parametrize("name", ["int8 rows", "fp8 blocks"])
def test_scales_are_read_from_their_stacks(launched, name):
    mode, operands, (x, w) = quantized(name, (24, 384), (3, 384, 272))
    check_stack_is_read_in_place(functools.partial(gemm, out_dtype="float32"), *operands, x @ w)
    assert mode.ran(launched)


@each("mode", [TF32, SPLIT_F32])
def test_the_backward_products_of_f32_keep_its_precision(launched, mode):
    shapes = (139, 203), (203, 72), (139, 72)
    x, w, cotangent = (integers(shape, "float32") for shape in shapes)
    bias = np.full(72, 0.5, np.float32)  # so that no sum lies on the kink

    def layer(x, w):
        return gemm(x, w, bias=bias, activation="relu", precision=mode.jax_precision)

    with options(kernel=mode.glob if mode == SPLIT_F32 else "*"):
        results = jax.jit(with_pullback(layer))((x, w), cotangent)
    assert len(launched.names) >= 3 and mode.ran(launched)
    z = f64(x) @ f64(w) + 0.5
    slope = f64(cotangent) * (z > 0)
    assert_all_exact(results, (z.clip(0), (slope @ f64(w).T, f64(x).T @ slope)))


def test_the_f32_cotangent_of_f16_operands_goes_back_in_tf32(launched):
    x, w = integers((139, 200), "float16"), integers((200, 72), "float16")
    cotangent = integers((139, 72), "float32")
    with options(kernel="*"):
        results = jax.jit(with_pullback(functools.partial(gemm, out_dtype="f4")))((x, w), cotangent)
    assert {name.split("_")[2] for name in launched.names} == {"f16", "tf32"}
    assert launched.names_match("sm90_*")
    x, w, cotangent = map(f64, (x, w, cotangent))
    assert_all_exact(results, (x @ w, (cotangent @ w.T, x.T @ cotangent)))


def test_the_gradient_of_an_fp8_products_scales(launched):
    mode, (a, b), (a_values, b_values) = quantized("fp8 rows", (80, 144), (144, 48))

    def total(scale):
        rescaled = jaxgemm.QuantizedArray(a.qvalue, scale, block=a.block)
        return gemm(rescaled, b, out_dtype="float32").sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(a.scale)
    assert any(map(mode.has, launched.names)) and launched.names_match("sm90_*")
    rows = (a_values @ b_values).sum(1, keepdims=True)
    assert_all_exact((value, gradient), (rows.sum(), rows / f64(a.scale)))


def test_unlike_wide_types_and_presets_round_as_jax_would(launched):
    x = without_ties(TF32.inexact((80, 144)))
    picks = np.eye(144, 72)
    q, values = weights((144, 72), "int8", (None, 1), scale="float32")
    whole = integers(x.shape, "float32")
    as_bf16, as_f16 = x.astype("bfloat16"), x.astype("float16")
    cases = [
        (x, picks.astype("bfloat16"), None, TF32.glob, as_tf32(x) @ picks),
        (as_f16, picks.astype("float32"), None, TF32.glob, as_f16 @ picks),
        (as_f16, picks.astype("bfloat16"), None, TF32.glob, as_f16 @ picks),
        (whole, q, None, TF32.glob, f64(whole) @ values),
        (x, picks.astype("float32"), "BF16_BF16_F32", "sm90_*mma_bf16_*", f64(as_bf16) @ picks),
    ]
    for a, b, precision, glob, expected in cases:
        launched.clear()
        result = gemm(a, b, precision=precision)
        assert launched.names_match(glob) and result.dtype == jnp.float32
        assert_exact(result, expected)


@each_mode
def test_every_run_gives_the_same_bits(launched, mode):
    m, k, n = 16, 8192, 272
    a, b = jax.device_put([mode.inexact((m, k)), mode.inexact((k, n))])
    problem = mode.matrices(m, k, n)
    ways = distinct_ways(problem, [x.name for x in mode.kernels], [8, 32], workspaces=[None])

    @jax.jit
    def every_way(a, b):
        results = []
        for request in ways.values():
            with options(kernel=request["kernel"], split_k=request["split_k"]):
                results.append(gemm(a, b, precision=mode.jax_precision, out_dtype=mode.sum_dtype))
        return jnp.stack(results)

    runs = jax.device_get([every_way(a, b) for _ in range(20)])
    assert set(launched.names) == {request["kernel"] for request in ways.values()}
    assert np.isfinite(runs[0]).all()
    assert_same_bits(dict(enumerate(runs)), runs[0])


def assert_independent_of_company(corners, product):
    """`corners(m, n)` gives the last rows of a and the last columns of b."""
    shapes = [(272, 272), (1, 272), (7, 47), (144, 16)]
    with options(batch_invariant=True):
        products = jax.jit(lambda pairs: {shape: product(*pairs[shape]) for shape in pairs})
        results = jax.device_get(products({shape: corners(*shape) for shape in shapes}))
    whole = results[shapes[0]]
    assert np.isfinite(whole).all()
    assert [(m, n) for m, n in shapes if bits(results[m, n]) != bits(whole[-m:, -n:])] == []


@pytest.mark.parametrize("k", [1027, 16384 + 256])  # tf32 splits the second
@each("mode", [TF32, FP8, FAST_FP8])
def test_an_element_does_not_depend_on_its_company(launched, mode, k):
    a, b = mode.inexact((272, k)), mode.inexact((272, k))
    product = functools.partial(gemm_in, "kk", precision=mode.jax_precision, out_dtype="float32")
    assert_independent_of_company(lambda m, n: (a[-m:], b[-n:]), product)
    assert mode.ran(launched)


def test_nor_does_it_with_block_scales(launched):
    codes = FP8.inexact((2, 272, 2048))
    scales = np.random.default_rng(0).uniform(0.5, 2, (2, 272, 16)).astype(np.float32)

    def corners(*counts):
        return [
            jaxgemm.QuantizedArray(own[-count:], scale[-count:], block=(1, 128))
            for own, scale, count in zip(codes, scales, counts, strict=True)
        ]

    assert_independent_of_company(corners, functools.partial(gemm_in, "kk", out_dtype="float32"))
    assert FP8.ran(launched)


@each_unsplit_mode
def test_a_chain_of_dependent_products(launched, mode):
    """A kernel may start before the last has ended, or before its operands are repacked."""
    size, rng = 400, np.random.default_rng(0)
    x, p = integers((size, size), mode.dtype), np.eye(size)[rng.permutation(size)]
    names = mode.of_each_kind(mode.matrices(size, size, size))
    ways = [{"kernel": name, "split_k": split_k} for name in names for split_k in (1, 3)]

    @jax.jit
    def chain(x, p):
        for way in ways:
            with options(**way):
                x = gemm(x, p, precision=mode.jax_precision).astype(x.dtype)
                x = gemm(p, x, precision=mode.jax_precision).astype(x.dtype)
        return x

    results = [chain(x, p.astype(mode.dtype)) for _ in range(3)]
    assert set(launched.names) == set(names)
    power = np.linalg.matrix_power(p, len(ways))
    for result in results:
        assert_exact(result, power @ f64(x) @ power)

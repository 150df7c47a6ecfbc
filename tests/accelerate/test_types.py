"""f32, fp8 and integer models keep their meaning on the kernels, also on other cards."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_all_exact, f64, integers
from support.accelerated import array, fused, gradient_of, int4, run, stacked
from support.exact_weights import small_codes, weights

from jaxgemm import accelerate, explain, options
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain

F32, I32, E4M3 = jnp.float32, jnp.int32, "float8_e4m3fn"
X, W, V = (
    np.asarray(integers(shape, "int8", seed, bound=127))
    for seed, shape in enumerate([(6, 32), (32, 32), (32, 32)])
)


def dot(x, w, dtype=I32):
    return jnp.dot(x, w, preferred_element_type=dtype)


def kernels(fn, *args, device="H100"):
    """Each product's architecture, family and type."""
    entries = explain(accelerate(fn), *args, device=device)
    return ["_".join(entry.kernel.split("_")[:3]) for entry in entries]


def test_an_f32_model_is_folded_and_keeps_its_accuracy(on_kernels, launched):
    def model(x, gate, up, down, bias):
        hidden = jax.nn.silu(x @ gate) * (x @ up)
        return jax.nn.gelu(hidden @ down.T / 3 + bias + x)

    shapes = [(64, 64)] * 4 + [(64,)]
    args = [array(*shape, seed=seed, dtype="float32") for seed, shape in enumerate(shapes)]
    assert fused(model, *args) == ["silu gate", "alpha c bias gelu"]
    assert kernels(model, *args) == ["sm90_wgmma_tf32"] * 2
    with jax.default_matmul_precision("highest"):
        for fn in (model, gradient_of(model, args)):
            assert_as_accurate_as_plain(accelerate(fn, strict=True), fn, *args)
    assert launched.names_match("sm75_simt_f32_*")


def test_the_f32_kernels_take_no_product_from_the_16_bit_ones():
    def loss(x, w):
        return jnp.sin(x.astype(F32) @ w.astype(F32)).sum()

    step, x, w = jax.grad(loss, (0, 1)), array(256, 128), array(128, 128)
    assert [name[-4:] for name in kernels(step, x, w)] == ["bf16"] * 3
    assert kernels(loss, x.astype(F32), w) == ["sm90_wgmma_tf32"]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w, v: dot(x, w).T.reshape(4, 8, 6),
        lambda x, w, v: lax.div(dot(x, w), 2),
        lambda x, w, v: 5 - dot(x, w) * (2**24 + 1),
        lambda x, w, v: jax.nn.relu(dot(x, w) + v[0]),
        lambda x, w, v: jax.nn.relu(dot(x, w)) * dot(x, v),
        lambda x, w, v: (x @ w).astype(F32) * 0.5,
        lambda x, w, v: jax.nn.silu((x @ w).astype(F32)),
        lambda x, w, v: jax.nn.relu(dot(x, w, F32)) * (x @ v).astype(F32),
        lambda x, w, v: x.astype(I32) @ w.T.astype(I32),
    ],
)
def test_no_arithmetic_is_folded_into_an_integer_result(on_kernels, launched, fn):
    assert_all_exact(run(accelerate(fn, strict=True), X, W, V), run(fn, X, W, V))
    assert launched.names_match("sm90_wgmma_int8_*")
    assert set(fused(fn, X, W, V)) <= {"", "relu"}


def test_a_float_result_of_integers_takes_an_epilogue_but_no_gate(on_kernels):
    def scaled(x, w, v):
        return jax.nn.relu(dot(x, w, F32) * 0.5 + v[0].astype(F32))

    def gated(x, w, v):
        return jax.nn.relu(dot(x, w, F32)) * dot(x, v, F32)

    assert fused(scaled, X, W, V) == ["alpha bias relu"]
    assert fused(gated, X, W, V) == ["", ""]
    for fn in (scaled, gated):
        assert_all_exact(run(accelerate(fn), X, W, V), run(fn, X, W, V))


@pytest.mark.parametrize(
    "fn", [lambda x: dot(x, x.T, F32), lambda x: x.astype(F32) @ x.T.astype(F32)]
)
def test_a_float_sum_of_integers_does_not_wrap(on_kernels, fn):
    assert kernels(fn, X) == ["sm90_wgmma_int8"]
    assert_all_exact(run(accelerate(fn), np.full((2, 2**17), -128, np.int8)), 2**31)


@pytest.mark.parametrize("precision", [None, "ANY_F8_ANY_F8_F32_FAST_ACCUM"])
@pytest.mark.parametrize("quantized", [False, True])
def test_an_fp8_product_takes_its_epilogue(on_kernels, launched, quantized, precision):
    def model(x, w, bias):
        return jax.nn.relu(jnp.dot(x, w.T, precision=precision, preferred_element_type=F32) + bias)

    (x, a), (w, b) = (
        weights(shape, E4M3, (None,)) if quantized else [small_codes(shape, E4M3)] * 2
        for shape in [(6, 256), (32, 256)]
    )
    bias = integers((32,), F32)
    assert fused(model, x, w, bias) == ["bias relu"]
    expected = np.maximum(f64(a) @ f64(b).T + f64(bias), 0)
    with options(kernel="*"):
        assert_all_exact(run(accelerate(model, strict=True), x, w, bias), expected)
    assert launched.names_match("sm90_wgmma_fp8_*_fastacc_*" if precision else "sm90_wgmma_fp8_*")


def test_fp8_keeps_the_roundings_and_the_wide_sums_that_were_written(on_kernels):
    def rounded(x, w):
        return jax.nn.relu((x @ w).astype(F32) * 0.5)

    x, w = small_codes((6, 32), E4M3), small_codes((32, 32), E4M3)
    # Step by step, since under jit XLA may drop the rounding to fp8.
    written = rounded(jnp.asarray(x), jnp.asarray(w))
    assert_all_exact(run(accelerate(rounded, strict=True), x, w), written)
    assert kernels(rounded, x, w) == ["sm90_wgmma_fp8"]
    assert kernels(lambda *xs: dot(*(x.astype("bfloat16") for x in xs), F32), x, w) == [
        "sm90_wgmma_bf16"
    ]


def test_a_scaled_pair_reads_its_stacks(on_kernels, launched):
    def model(x, ws):
        return lax.scan(lambda _, w: (None, dot(x, w, F32)), None, ws)[1]

    (x, a), (ws, b) = (
        weights(shape, E4M3, block, scale="float32")
        for shape, block in [((4, 256), (128,)), ((3, 256, 256), (128, 128))]
    )
    assert stacked(accelerate(model), x, ws) == ["b b_scale"]
    assert_all_exact(run(accelerate(model), x, ws), a @ b)
    assert launched.names_match("sm90_wgmma_fp8_*")


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_siblings_read_their_stacks(on_kernels, dtype):
    def model(x, ws, vs):
        result = I32 if dtype == "int8" else F32
        return lax.scan(lambda x, w: (x, [dot(x, each, result) for each in w]), x, (ws, vs))[1]

    args = [integers(shape, dtype, i) for i, shape in enumerate([(64, 64), *[(3, 64, 64)] * 2])]
    assert stacked(accelerate(model), *args) == ["b", "b"]
    assert all("beside its siblings" in x.reason for x in explain(accelerate(model), *args))
    assert_all_exact(run(accelerate(model), *args), run(model, *args))


def test_a_converted_product_in_a_loop_takes_a_slice(on_kernels):
    def model(x, ws):
        return lax.scan(lambda x, w: (x @ w, None), x, ws)[0]

    ws = np.stack([W, V])
    assert stacked(accelerate(model), X, ws) == [""]
    assert_all_exact(run(accelerate(model), X, ws), run(model, X, ws))


def test_another_card_folds_its_quantized_products_alone():
    def model(x, q, w):
        return jax.nn.relu(jax.nn.relu(x @ q) @ w)

    args = array(8, 64), int4(64, 32), array(32, 32)
    with options(device="A100"):
        assert fused(model, *args) == ["relu", ""]
        assert kernels(model, *args, device=None) == ["sm80_mma_bf16", "xla"]

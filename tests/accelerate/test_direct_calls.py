"""jaxgemm's own functions inside `accelerate`, whose quantized arguments reach them as arrays."""

import itertools

import jax
import jax.numpy as jnp
import pytest
from support import assert_exact
from support.accelerated import array, loss_of, run

import jaxgemm
from jaxgemm import accelerate, explain, quantize
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain

E4M3 = jnp.float8_e4m3fn
X, W = array(32, 256), array(2, 256, 128, seed=1)
ROWS = {  # and the weights' type and block
    "fp8 blocks": (lambda x: quantize(x, E4M3, block=(1, 128)), E4M3, (128, 128)),
    "int8": (lambda x: quantize(x, "int8", block=(1, None)), "int8", (None, 1)),
    "raw fp8": (lambda x: x.astype(E4M3), E4M3, (128, 128)),
    "raw int8": (lambda x: (20 * x).astype("int8"), "int8", (None, 1)),
    "int4": (lambda x: quantize(x, "int4", block=(1, 32)), "int4", (32, 1)),
    "uint8": (lambda x: quantize(x, "uint8", block=(1, None)), "int8", (None, 1)),
}
CALLS = {
    "gemm": lambda x, w: jaxgemm.gemm(x, w[0], bias=X[0, :128], activation="gelu"),
    "transposed": lambda x, w: jaxgemm.gemm(w[0].T, x, transpose_b=True),
    "dot_general": lambda x, w: jaxgemm.dot_general(
        x, w, (((1,), (1,)), ((), ())), preferred_element_type="float32"
    ),
    "gated_gemm": lambda x, w: jaxgemm.gated_gemm(x, w[0], w[1]),
    "ragged_dot": lambda x, w: jaxgemm.ragged_dot(x, w, jnp.array([20, 12]), None, "bfloat16"),
    "vmap": lambda x, w: jax.vmap(jaxgemm.gemm, (None, 0))(x, w),
}


def case(rows, call):
    narrowed, code_type, block = ROWS[rows]
    return lambda x, w: CALLS[call](narrowed(x), w), lambda w: quantize(w, code_type, block=block)


def routes(fn, *args):
    explanation = explain(fn, *args, device="H100")
    return [(x.kernel, x.fused) for x in explanation], len(explanation.dequantizations)


@pytest.mark.parametrize(
    ("rows", "call"),
    [*itertools.product(list(ROWS)[:4], CALLS), ("int4", "gemm"), ("uint8", "ragged_dot")],
)
def test_the_same_kernels_run(rows, call):
    fn, quantized = case(rows, call)
    w = jax.eval_shape(quantized, W)
    assert routes(accelerate(fn), X, w) == routes(fn, X, w)


@pytest.mark.parametrize(("rows", "call"), list(zip(ROWS, CALLS, strict=True)))
def test_the_result_is_the_same(rows, call):
    fn, quantized = case(rows, call)
    w = run(quantized, W)
    assert_exact(run(accelerate(fn), X, w), run(fn, X, w))


def test_quantized_rows_against_weights_that_fn_closes_over():
    x, w = quantize(X, "int8", block=(1, None)), quantize(W, "int8", block=(None, 1))
    for call in ("gemm", "gated_gemm"):
        fn = lambda x: CALLS[call](x, w)  # noqa: B023, E731
        assert routes(accelerate(fn), x) == routes(fn, x)


def test_raw_rows_against_weights_that_stand_for_f32():
    x, w = X.astype(E4M3), quantize(W[0].astype("float32"), E4M3, block=(None, 1))
    assert_exact(run(accelerate(jaxgemm.gemm, strict=True), x, w), run(jaxgemm.gemm, x, w))


def test_the_rows_scales_get_their_gradient():
    x, w = quantize(X, E4M3, block=(1, 128)), quantize(W[0], E4M3, block=(128, 128))
    # The plain side gets these in bf16, and XLA may skip that rounding on ours. So none is needed.
    powers = jnp.ldexp(jnp.ones_like(w.scale), jnp.frexp(w.scale)[1])
    w = jaxgemm.QuantizedArray(w.qvalue, powers, block=w.block).astype(w.dtype)

    def fn(scale, w):
        return jaxgemm.gemm(jaxgemm.QuantizedArray(x.qvalue, scale, block=x.block), w)

    gradient = jax.grad(loss_of(fn))
    ours = [accelerate(gradient), jax.grad(loss_of(accelerate(fn)))]
    assert_as_accurate_as_plain(ours, gradient, x.scale, w)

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


TYPES = ("float16", "bfloat16", "float32")
UNTYPED = {
    "gemm": lambda x, w: jaxgemm.gemm(x, w[0]),
    "dot_general": lambda x, w: jaxgemm.dot_general(x, w[0], (((1,), (0,)), ((), ()))),
    "gated_gemm": CALLS["gated_gemm"],
    "ragged_dot": lambda x, w: jaxgemm.ragged_dot(x, w, jnp.array([20, 12])),
    "matmul": lambda x, w: x @ w[0],
}


def fp8(x):
    return quantize(x, E4M3, block=(1, 128))


def weights(dtype):
    return quantize(W, E4M3, block=(128, 128)).astype(dtype)


@pytest.mark.parametrize("call", UNTYPED)
def test_every_pairing_has_the_type_that_it_has_under_jit(call):
    calls = [lambda x, w: UNTYPED[call](fp8(x), w)]
    calls += [UNTYPED[call]] * (call != "matmul")  # an array's `@` is not a direct call
    stored = jax.eval_shape(lambda: weights("bfloat16"))
    for fn, (own, other) in itertools.product(calls, itertools.permutations(TYPES, 2)):
        args = jax.ShapeDtypeStruct(X.shape, own), stored.astype(other)
        assert jax.eval_shape(accelerate(fn), *args) == jax.eval_shape(fn, *args)


def twice(x, w):
    """One traced function, for a QuantizedArray and for an array of the same type."""
    layer = jax.jit(lambda w: jaxgemm.gemm(fp8(x), w))
    return layer(w[0]), layer(W[0])


def carried(x, w):
    def layer(x, w):
        return jaxgemm.gemm(fp8(x), w[:128]), None

    return jax.lax.scan(layer, x[:, :128], w)[0]


ON_THE_WAY = {
    "views": lambda x, w: jaxgemm.gemm(fp8(x), w.reshape(4, 128, 128)[:2].reshape(256, 128).T.T),
    "cast": lambda x, w: jaxgemm.gemm(x.astype("bfloat16"), w[1].astype("float32")),
    "wide rows": lambda x, w: jaxgemm.gemm(x, w[1]),
    "checkpoint": jax.checkpoint(lambda x, w: jaxgemm.gemm(fp8(x), jax.jit(lambda w: w[0])(w))),
    "scanned": lambda x, w: jax.lax.map(lambda w: jaxgemm.gemm(fp8(x), w), w),
    "carried": carried,
    "jit": twice,
}


@pytest.mark.parametrize("fn", ON_THE_WAY.values(), ids=ON_THE_WAY)
def test_unlike_types_give_the_bits_that_they_give_under_jit(fn):
    args = array(32, 256, dtype="float32"), run(lambda: weights("bfloat16"))
    jax.tree.map(assert_exact, run(accelerate(fn), *args), run(fn, *args))


def test_other_weights_are_still_arrays():
    def fn(x, w, other):
        return jaxgemm.gemm(fp8(x), w[0]), jnp.einsum("mk,gkn->gmn", X, other)

    w = jax.eval_shape(lambda: weights("bfloat16"))
    results = jax.eval_shape(accelerate(fn, strict=True), X.astype("float32"), w, w)
    assert [x.dtype for x in results] == ["float32", "bfloat16"]


def test_a_function_that_takes_only_arrays_keeps_its_weights_packed():
    def fn(x, w):
        return jaxgemm.gemm(fp8(x), w[0])

    w = run(lambda: weights("bfloat16"))
    ours = accelerate(lambda x, w: fn(x, jnp.asarray(w)))
    assert routes(ours, X, w) == routes(fn, X, w)
    assert_exact(run(ours, X, w), run(fn, X, w))


def test_the_error_is_that_for_arrays():
    with pytest.raises(TypeError, match="contracting dimensions"):
        jax.eval_shape(lambda: accelerate(jnp.matmul)(X.T, weights("bfloat16")))


def test_fn_may_return_what_it_quantizes():
    (ours, _), expected = run(accelerate(lambda x: (fp8(x), -x)), X), run(fp8, X)
    assert_exact(ours.dequantize(), expected.dequantize())

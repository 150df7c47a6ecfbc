"""`gemm(scale=)`, and `(x @ w) * s` under `accelerate`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, nn
from support import assert_exact, f64, integers
from support.accelerated import array, assert_same_value_and_gradient, fused, int4, loss_of, stacked
from support.exact_weights import weights
from support.meshes import MESH_TYPES, cpu_mesh, put, typed
from support.programs import collectives, cuda_ops

from jaxgemm import accelerate, explain, gemm
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain, assert_result_as_accurate_as_plain

X, W, UP, COLUMNS, ROWS = (
    array(2, 12, 32),
    array(32, 48),
    array(32, 48, seed=1),
    array(48),
    array(2, 12, 1),
)


@pytest.mark.parametrize("shape", [(48,), (1, 48), (12, 1), (2, 1, 48), (2, 12, 1), (2, 1, 1), ()])
def test_it_multiplies_the_sum_and_no_addend(path, shape):
    a, b, c = (integers(x, "bfloat16") for x in (X.shape, W.shape, (12, 48)))
    scale = integers(shape, "float32")
    result = gemm(a, b, c, alpha=2, scale=scale, activation="relu", out_dtype="float32")
    assert_exact(result, np.maximum(2 * f64(scale) * (f64(a) @ f64(b)) + f64(c), 0))


@pytest.mark.parametrize(
    ("a", "b", "scale"), [((32,), (2, 32, 48), (2, 48)), ((12, 32), (32,), (12,))]
)
def test_against_a_vector_it_follows_the_result(path, a, b, scale):
    a, b, scale = (integers(x, "bfloat16") for x in (a, b, scale))
    assert_exact(gemm(a, b, scale=scale, out_dtype="float32"), f64(scale) * (f64(a) @ f64(b)))


def test_it_scales_an_int8_sum_in_f32(path):
    a, b, scale = integers((12, 32), "int8"), integers((32, 48), "int8"), np.float32(f64(COLUMNS))

    def total(scale):
        return gemm(a, b, scale=scale, out_dtype="float32").sum()

    assert_exact(gemm(a, b, scale=scale, out_dtype="float32"), scale * (f64(a) @ f64(b)))
    assert_exact(jax.grad(total)(scale), (f64(a) @ f64(b)).sum(0))


def test_it_follows_the_act_order_of_the_columns(path):
    q, values = weights((64, 32), order=True)
    a, scale = integers((12, 32), "bfloat16"), integers((64,), "bfloat16")
    result = gemm(a, q, scale=scale, transpose_b=True, out_dtype="float32")
    assert_exact(result, f64(scale) * (f64(a) @ f64(values).T))


def test_a_small_scale_does_not_underflow_an_f16_cotangent(path):
    a, b = np.ones((4, 8), "float16"), np.full((8, 16), 2.0**12, "float16")

    def loss(a):
        return gemm(a, b, scale=np.full(16, 2.0**-20, "float32")).astype("float32").sum() / 2**8

    assert_exact(jax.grad(loss)(a), np.full(a.shape, 2.0**-12))


@pytest.mark.parametrize(("scale", "kept"), [(COLUMNS, [0, 1]), (ROWS[0], [1, 0])])
def test_each_backward_product_is_one_call_that_keeps_the_scale_if_it_can(native, scale, kept):
    gradient = jax.grad(loss_of(lambda a, b: gemm(a, b, scale=scale)), (0, 1))
    to_b, to_a = explain(gradient, X[0], W, device="H100")[-2:]
    assert [len(x.fused) for x in (to_a, to_b)] == kept
    assert not [x for x in (to_a, to_b) if "XLA" in x.reason]


@pytest.mark.parametrize("mesh_type", ["auto", "explicit"])
def test_it_waits_for_the_sum_over_devices(on_kernels, mesh_type):
    mesh = cpu_mesh(MESH_TYPES[mesh_type], x=2, y=2)

    def both(multiply):
        return lambda *args: (multiply(*args), jax.grad(loss_of(multiply), (0, 1, 2))(*args))

    def ours(a, b, scale):
        return gemm(a, b, scale=scale, activation="tanh", out_sharding=typed(mesh, P("x")))

    with jax.set_mesh(mesh):
        args = put(mesh, X, "x", None, "y"), put(mesh, W, "y"), put(mesh, ROWS, "x")
        results = jax.jit(both(ours))(*args)
    assert_result_as_accurate_as_plain(
        results, both(lambda a, b, s: jnp.tanh(a @ b * s)), X, W, ROWS
    )


def test_an_unreduced_result_takes_it(on_kernels):
    mesh = cpu_mesh(MESH_TYPES["explicit"])
    a, b, scale = (integers(x, "float32") for x in ((12, 32), (32, 48), (48,)))
    with jax.set_mesh(mesh):
        args = put(mesh, a, None, "y"), put(mesh, b, "y", "x")
        parts = gemm(*args, scale=scale, out_sharding=P(None, "x", unreduced={"y"}))
        assert_exact(jax.reshard(parts, P()), f64(scale) * (f64(a) @ f64(b)))


@pytest.mark.parametrize(
    ("a", "scale", "error", "message"),
    [
        (X, np.ones((12, 48)), ValueError, r"scale has shape \(12, 48\), but it must be a vector"),
        (X, np.ones(12), ValueError, r"scale has shape \(12,\), which does not broadcast"),
        (X, np.ones(48, bool), TypeError, "scale has dtype bool"),
        (X, np.ones(48, "complex64"), TypeError, "scale has dtype complex64"),
        (X, [1.0] * 48, TypeError, "scale must be a JAX or NumPy array"),
        (np.ones(X.shape, "int8"), np.ones(48), TypeError, "scale needs a floating-point result"),
    ],
)
def test_errors(a, scale, error, message):
    with pytest.raises(error, match=message):
        gemm(a, np.ones(W.shape, a.dtype), scale=scale)


def f32(x):
    return x.astype("float32")


def in_f32(x, w, s):
    return (f32(x @ w) * f32(s)).astype(x.dtype)


@pytest.mark.parametrize(
    ("fn", "w", "s", "expected"),
    [
        (lambda x, w, s: (x @ w) * s, W, COLUMNS, "scale"),
        (
            lambda x, w, s: nn.sigmoid(s * (x @ w) / 3 + COLUMNS),
            W,
            ROWS,
            "alpha scale bias sigmoid",
        ),
        (lambda x, w, s: jnp.tanh((x @ w) * s), int4(32, 48), COLUMNS, "scale tanh"),
        (in_f32, W, COLUMNS.astype("float32") / 3, "scale"),
    ],
)
def test_accelerate_folds_it(native, on_xla, fn, w, s, expected):
    assert fused(fn, X, w, s) == [expected]
    assert_same_value_and_gradient(fn, X, w, s)


def test_accelerate_keeps_the_bound_where_the_scale_is_frozen(native, on_xla):
    def gradient(fn):
        return lambda x, w, s: jax.grad(loss_of(fn), (0, 1))(x, w, s)

    args = X, W, COLUMNS.astype("float32") / 3
    assert_as_accurate_as_plain(gradient(accelerate(in_f32)), gradient(in_f32), *args)


@pytest.mark.parametrize("shape", [(48,), (12, 1), ()])
@pytest.mark.parametrize("size", [2.0**-20, 2.0**30])
def test_a_factor_brings_a_wide_cotangent_within_f16_before_that_is_rounded(path, shape, size):
    def fn(x, w):
        return (x @ w).astype("float32") * np.full(shape, size, "float32")

    x, w = integers((12, 32), "float16"), integers((32, 48), "float16")
    result, pullback = jax.vjp(accelerate(fn), x, w)
    dx, dw = pullback(jnp.full_like(result, 1 / size))
    assert_exact(dx, np.ones(result.shape) @ f64(w).T)
    assert_exact(dw, f64(x).T @ np.ones(result.shape))


def test_two_factors_that_cancel_do_not_overflow_an_f16_cotangent(path):
    def fn(x, w):
        return (x @ w) * np.full(48, 2.0**8, "float16") / 2**8

    x, w = np.full((12, 32), 2.0**-6, "float16"), np.full((32, 48), 2.0**-6, "float16")
    result, pullback = jax.vjp(accelerate(fn), x, w)
    dx, dw = pullback(jnp.full_like(result, 2.0**10))
    assert_exact(dx, np.full(x.shape, 48 * 2.0**4))
    assert_exact(dw, np.full(w.shape, 12 * 2.0**4))


@pytest.mark.parametrize("scale", [COLUMNS, ROWS[0]])
def test_a_bf16_result_adds_no_rounding_to_an_f32_gradient(path, scale):
    def gradient(wrap):
        def fn(x, w):
            return (jnp.matmul(x, w, precision="highest") * (f32(scale) / 3)).astype("bfloat16")

        return jax.grad(lambda x, w: f32(wrap(fn)(x, w)).sum(), (0, 1))(f32(X[0]), f32(W))

    for ours, plain in zip(gradient(accelerate), gradient(jax.jit), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-5 * abs(plain).max())


def test_zero_and_infinite_scales_keep_every_nan(path):
    def fn(x, w, s):
        return jnp.tanh((x @ w) * s)

    x = jnp.asarray(X[0]).at[0].set(0).at[1, 0].set(np.nan)
    s = jnp.asarray(COLUMNS).at[:3].set(jnp.array([0, np.inf, -np.inf], COLUMNS.dtype))
    np.testing.assert_allclose(f64(accelerate(fn)(x, W, s)), f64(fn(x, W, s)), atol=2**-6)


def test_a_learned_scale_costs_accelerate_no_product_and_no_wide_residual(for_h100):
    def fn(x, w, s):
        return (x @ w) * s

    step = jax.value_and_grad(loss_of(accelerate(fn)), (0, 1, 2))
    assert cuda_ops(step, X, W, COLUMNS)["jaxgemm_gemm"] == 3
    _, pullback = jax.eval_shape(lambda *args: jax.vjp(accelerate(fn), *args), X, W, COLUMNS)
    assert {x.dtype for x in jax.tree.leaves(pullback)} == {X.dtype}


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x, w, s: (x @ w + s) * s, ["bias"]),
        (lambda x, w, s: (x @ w) * s * ROWS, ["scale"]),
        (lambda x, w, s: (x @ w) * (s + ROWS), [""]),
        (lambda x, w, s: (x @ w) / s, [""]),
        (lambda x, w, s: (x[0, :1] @ w) * s, ["scale"]),
        (lambda x, w, s: (lambda row: nn.silu(row @ w) * (row @ UP))(x[0, :1]), ["silu gate"]),
    ],
)
def test_what_is_no_scale_stays_outside(native, on_xla, fn, expected):
    assert fused(fn, X, W, COLUMNS) == expected


def test_a_layers_scale_is_read_from_its_stack(on_kernels):
    def fn(x, w, s):
        return jax.lax.scan(lambda x, layer: (jnp.tanh(x @ layer[0] * layer[1]), None), x, (w, s))[
            0
        ]

    args = X[0], array(3, 32, 32), array(3, 32)
    assert stacked(accelerate(fn), *args) == ["b d_scale"]
    assert_same_value_and_gradient(fn, *args)


@pytest.mark.parametrize("mesh_type", ["auto", "explicit"])
def test_accelerate_folds_it_on_a_mesh_with_no_communication(on_kernels, mesh_type):
    def fn(x, w, s):
        return nn.sigmoid((x @ w) * s)

    mesh = cpu_mesh(MESH_TYPES[mesh_type], x=2, y=2)
    with jax.set_mesh(mesh):
        args = put(mesh, X, "x"), put(mesh, W, None, "y"), put(mesh, COLUMNS, "y")
        assert fused(fn, *args) == ["scale sigmoid"]
        compiled = jax.jit(accelerate(fn)).lower(*args).compile()
        result = compiled(*args)
    assert not collectives(compiled)
    assert_result_as_accurate_as_plain(result, fn, X, W, COLUMNS)

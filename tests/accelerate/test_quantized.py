"""QuantizedArray leaves, where the function expects arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import AxisType, NamedSharding
from support import f64
from support.accelerated import (
    array,
    assert_same_value,
    assert_same_value_and_gradient,
    dense,
    dequantized,
    gradient_of,
    int4,
    is_quantized,
    loss_of,
    products,
    run,
)
from support.meshes import cpu_mesh
from support.quantized_samples import sample

import jaxgemm
from jaxgemm import accelerate, explain
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain

X, W, STACK = array(4, 64), int4(64, 64), int4(3, 64, 64)
IDS = jnp.array([[0, 63, -1], [17, 17, 5]])


def constrained(w):
    return lax.with_sharding_constraint(w, NamedSharding(cpu_mesh([AxisType.Auto], x=1), P("x")))


REARRANGED = {
    "itself": lambda w, i: w,
    "cast": lambda w, i: w.astype("float32").astype("bfloat16"),
    "transposed": lambda w, i: w.transpose(2, 0, 1),
    "reshaped": lambda w, i: w.reshape(3, 2, 32, 4, 16)[None],
    "sliced": lambda w, i: w[1:, 32:, ::2],
    "split": lambda w, i: jnp.split(w, 2, axis=2)[1],
    "unstacked": lambda w, i: jnp.unstack(w)[2],
    "indexed": lambda w, i: w[i],
    "negative": lambda w, i: w[-i],
    "clamped": lambda w, i: lax.dynamic_slice_in_dim(w, i + 5, 2),
    "below": lambda w, i: lax.dynamic_slice_in_dim(w, i - 9, 1, allow_negative_indices=False),
    "gathered": lambda w, i: w[jnp.stack([i, 0, i])],
    "filled": lambda w, i: jnp.take(w, jnp.stack([i, 7]), axis=0),
    "stopped": lambda w, i: lax.optimization_barrier((i, lax.stop_gradient(jnp.copy(w))))[1],
    "constrained": lambda w, i: constrained(w),
    "jit": lambda w, i: jax.jit(lambda w: w.mT)(w),
    "scan": lambda w, i: lax.map(jnp.transpose, w),
    "cond": lambda w, i: lax.cond(i > 0, lambda: w[0], lambda: w[2]),
    "carried": lambda w, i: lax.fori_loop(0, i, lambda _, pair: pair[::-1], (w[0], w[1]))[0],
}


@pytest.mark.parametrize("fn", REARRANGED.values(), ids=REARRANGED)
def test_it_stays_packed_and_keeps_its_values(fn):
    got = run(accelerate(fn, strict=True), STACK, 1)
    assert is_quantized(got)
    expected = run(fn, dense(STACK), 1)
    assert got.dtype == expected.dtype
    np.testing.assert_array_equal(f64(got.dequantize()), f64(expected))


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (jnp.sin, "sin needs its values"),
        (lambda w: w.astype("int8"), "dtype"),
        (lambda w: w.reshape(3, 4, 1024), "cannot take shape"),
        (lambda w: jnp.broadcast_to(w, (2, *w.shape)), "broadcast"),
        (lambda w: w[IDS % 3, IDS], "several axes"),
        (lambda w: lax.map(lambda x: x[0], w.transpose(1, 0, 2)), "scan runs along"),
        (lambda w: lax.cond(X[0, 0] > 0, lambda: w, lambda: jnp.ones_like(w)), "another form"),
        (lambda w: lax.scan(lambda x, _: (x.mT, None), w, length=3)[0], "a loop changes it"),
    ],
)
def test_anything_else_dequantizes_and_says_so(fn, reason):
    explanation = explain(accelerate(fn), STACK)
    (found,) = explanation.dequantizations
    assert reason in found.reason
    assert f"{found.array} at {found.place}" in str(explanation)
    assert_same_value(fn, STACK)


@pytest.mark.parametrize(
    "lookup",
    [
        lambda table, ids: table[ids],
        lambda table, ids: jnp.take(table, ids + 1, axis=0),  # with one out of range
        lambda table, ids: jnp.take(table, ids + 1, axis=0, mode="clip"),
        lambda table, ids: jnp.take(table, ids + 1, axis=0, fill_value=0),
        lambda table, ids: jnp.take(table.T, ids, axis=1).transpose(1, 2, 0),
        lambda table, ids: jax.vmap(jax.vmap(lambda index: table[index]))(ids),
        lambda table, ids: table[ids[1, 0]],
    ],
)
def test_tied_embeddings(lookup):
    def fn(table, ids):
        return jnp.sin(lookup(table, ids)) @ table.T

    assert dequantized(accelerate(fn), W, IDS) == []
    assert_same_value(fn, W, IDS)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: jnp.einsum("mhd,hdn->mn", x.reshape(4, 2, 32), w.reshape(2, 32, 64)),
        lambda x, w: jnp.einsum("mk,khd->hmd", x, w.reshape(64, 4, 16)),
        lambda x, w: x.astype("float32") @ w.astype("float32"),
        lambda x, w: jax.vmap(lambda row: jax.nn.relu(w @ row))(x),
        lambda x, w: x.reshape(2, 2, 64) @ jnp.broadcast_to(w, (2, 64, 64)),
        lambda x, w: jaxgemm.gemm(x, w, bias=x[0], activation="gelu"),
        lambda x, w: jaxgemm.gated_gemm(x, w, w),
    ],
)
def test_products_read_the_codes(fn):
    assert all("i4" in entry.product for entry in products(accelerate(fn), X, W))
    assert_same_value(fn, X, W)


def test_f32_scales_an_act_order_and_zero_points():
    def fn(x, w):
        return jax.nn.silu(x @ w.astype(x.dtype) / 64 + x[0])

    w = jax.device_put(sample((64, 64), (32, 1), zero_point=True, order_shape=(64,)))
    for each in (fn, gradient_of(fn, (X, w))):
        assert "xla" not in [x.kernel for x in explain(accelerate(each), X, w, device="H100")]
    assert_same_value_and_gradient(fn, X, w)


def lora(adapters, x, stack):
    @jax.checkpoint
    def layer(x, weights):
        w, (down, up) = weights
        return jax.nn.gelu(x @ w.astype(x.dtype).T + x @ down @ up) / 2, None

    return lax.scan(jax.jit(layer), x, (stack, adapters))[0]


def test_frozen_weights_stay_packed_in_the_backward_pass():
    args = (array(3, 64, 8) / 4, array(3, 8, 64)), X, STACK
    plain = jax.grad(loss_of(lora))
    gradients = [jax.grad(loss_of(accelerate(lora))), accelerate(plain)]
    for gradient in gradients:
        assert dequantized(gradient, *args) == []
    assert_as_accurate_as_plain(gradients, plain, *args)


@jax.custom_vjp
def with_vjp(x, w):
    return x @ w


with_vjp.defvjp(lambda x, w: (x @ w, (x, w)), lambda kept, g: (g @ kept[1].T, 2 * kept[0].T @ g))
with_jvp = jax.custom_jvp(jnp.matmul)
with_jvp.defjvps(lambda dx, _, x, w: dx @ w, lambda dw, _, x, w: 2 * x @ dw)


@pytest.mark.parametrize("fn", [jnp.matmul, with_jvp, with_vjp, lambda x, w: x @ jnp.sin(w)])
def test_a_scale_gets_its_gradient(fn):
    def gradient(fn):
        return jax.grad(
            lambda s: loss_of(fn)(X, jaxgemm.QuantizedArray(W.qvalue, s, block=W.block))
        )

    plain = gradient(lambda x, w: fn(x, w.dequantize()))
    assert_as_accurate_as_plain(gradient(accelerate(fn)), plain, W.scale)


def test_strict_names_the_place_and_the_reason():
    def normalise(w):
        return w / 2

    with pytest.raises(ValueError, match=r"i4\[64,64\] at .*normalise.* dequantized: div needs"):
        accelerate(lambda x, w: x @ normalise(w), strict=True)(X, W)
    with pytest.raises(ValueError, match=r"test_quantized.py.* left to XLA: .*int32 by int32"):
        accelerate(lambda x: jax.jit(lambda x: x @ x.T)(x), strict=True)(
            jnp.ones((256, 64), "int32")
        )
    with pytest.raises(ValueError, match="no kernel multiplies int4 by int4"):
        accelerate(jnp.matmul, strict=True)(int4(512, 64), W)
    assert_as_accurate_as_plain(accelerate(jnp.matmul, strict=True), jnp.matmul, X, W)


def test_strict_reaches_custom_rules():
    fn = jax.custom_vjp(lambda x: x)
    fn.defvjp(
        lambda x: (x, None),
        lambda _, g: (jnp.dot(g, jnp.eye(64, dtype=g.dtype), precision="F32_F32_F32"),),
    )
    strict = accelerate(fn, strict=True)
    strict(x := array(512, 64))
    with pytest.raises(ValueError, match="left to XLA"):
        jax.grad(loss_of(strict))(x)


def test_a_table_on_an_explicit_mesh():
    def fn(table, ids):
        return table.at[ids].get(out_sharding=P("x")) @ table.T

    mesh = cpu_mesh([AxisType.Explicit] * 2, x=2, y=2)
    table, ids = (
        W.shard(NamedSharding(mesh, P("y"))),
        jax.device_put(IDS, NamedSharding(mesh, P("x"))),
    )
    with jax.set_mesh(mesh):
        assert dequantized(accelerate(fn), table, ids) == []
        assert_same_value(fn, table, ids)

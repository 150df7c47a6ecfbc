"""`QuantizedArray` under JAX's transformations and tree functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.quantized_samples import assert_same_values, sample, values_of

from jaxgemm import QuantizedArray

LAYERS = {
    "groups": lambda seed: sample((40, 6), (16, 1), zero_point=True, seed=seed),
    "swapped": lambda seed: sample((6, 37), (1, 16), "float4_e2m1fn", seed=seed),
    "transposed": lambda seed: sample((8, 6), (None, 1), "int8", seed=seed).T,
    "act-order": lambda seed: sample((6, 32), (1, 16), order_shape=(32,), seed=seed),
    "vector": lambda seed: sample((21,), (8,), seed=seed),
}


def stack(arrays):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *arrays)


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_stacking_vmap_and_scan(layer):
    layers = [layer(seed) for seed in range(3)]
    stacked, expected = stack(layers), np.stack([values_of(q) for q in layers])
    assert (stacked.shape, stacked.block) == (expected.shape, layers[0].block)

    @jax.jit
    def every_way(q):
        scanned = jax.lax.scan(lambda _, layer: (None, layer.dequantize()), None, q)[1]
        return q.dequantize(), jax.vmap(QuantizedArray.dequantize)(q), scanned

    for values in every_way(stacked):
        assert_same_values(values, expected)
    assert_same_values(stack([stacked, stacked]), np.stack([expected, expected]))


def test_the_constructor_under_jit_and_vmap():
    q = sample((3, 6, 40), (1, 16), zero_point=True, order_shape=(3, 40))

    def construct(qvalue, scale, zero_point, order):
        return QuantizedArray(qvalue, scale, zero_point, block=(1, 16), order=order)

    mapped = jax.jit(jax.vmap(construct))(q.qvalue, q.scale, q.zero_point, q.order)
    assert jax.tree.structure(mapped) == jax.tree.structure(q)
    assert_same_values(mapped, values_of(q))


@pytest.mark.parametrize("leaf", [None, object(), True, jax.P("x")], ids=type)
def test_any_leaves_can_be_held(leaf):
    q = sample((6, 40), (1, 16), zero_point=True, order_shape=(40,))
    held = jax.tree.map(lambda _: leaf, q)
    assert held.qvalue is held.scale is held.zero_point is held.order is leaf
    assert held and held.block == (16,) and f"scale={leaf!r}" in repr(held)
    with pytest.raises(TypeError, match="not an array"):
        held.dequantize()


def test_a_zero_point_that_was_filtered_out_is_not_taken_for_zero():
    q = sample((32, 8), (16, 1), zero_point=True)
    with pytest.raises(TypeError, match="zero_point is None"):
        jax.tree.map(lambda x: None if x is q.zero_point else x, q).dequantize()


def test_key_paths_are_attributes():
    q = sample((40, 6), (16, 1), zero_point=True, order_shape=(40,))
    for (key,), leaf in jax.tree.leaves_with_path(q):
        assert getattr(q, key.name) is leaf


def test_abstract_arrays():
    q = jax.eval_shape(lambda q: q, sample((6, 40), (1, 16), zero_point=True))
    assert (q.shape, q.T.shape, q.dtype, q.scale.shape) == ((6, 40), (40, 6), "float32", (6, 3))
    assert (q.qvalue.shape, q.qvalue.dtype) == ((6, 40), "int4")
    assert q[1:5].reshape(2, 2, 40).shape == (2, 2, 40)
    assert jax.eval_shape(QuantizedArray.dequantize, q).shape == (6, 40)


def test_casting_the_scale_casts_the_array_and_casting_the_codes_raises():
    def to_bf16(leaf):
        return leaf.astype(jnp.bfloat16) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    assert jax.tree.map(to_bf16, sample((32, 8), (16, 1))).dtype == jnp.bfloat16
    with pytest.raises(TypeError, match="now bfloat16"):
        jax.tree.map(to_bf16, sample((32, 8), (16, 1), "float8_e5m2")).dequantize()


def test_mapping_over_an_axis_of_the_layout_raises():
    with pytest.raises(ValueError, match="covers its last 2 axes"):
        jax.vmap(QuantizedArray.dequantize)(sample((8, 8), (), "int8").T)


def test_every_use_checks_the_scale():
    q = sample((64, 8), (16, 1))
    broken = jax.tree.map(lambda x: x[:2] if x is q.scale else x, q)
    for use in (
        lambda q: q.dequantize(),
        lambda q: q.T,
        lambda q: q[0],
        lambda q: q.reshape(4, 16, 8),
        lambda q: q.astype(jnp.float16),
        lambda q: np.ones(64, np.float32) @ q,
    ):
        with pytest.raises(ValueError, match=r"scale has shape \(2, 8\).* need \(4, 8\)"):
            use(broken)


@pytest.mark.parametrize(
    "q",
    [
        sample((24, 2), (16, 1), "int8"),
        sample((16, 2), (8, 1)),
        sample((30, 2), (15, 1)),
        sample((32, 2), (16, 1), "int8", order_shape=(32,)),
    ],
    ids=["short block", "run", "short run", "order"],
)
def test_leaves_halved_where_that_would_change_the_values_raise(q):
    with pytest.raises(ValueError, match="cut or joined"):
        jax.tree.map(lambda x: x[: len(x) // 2], q).dequantize()


def test_a_scale_gets_its_true_gradient():
    q = sample((6, 40), (1, 16), zero_point=True, order_shape=(40,))
    cotangent = np.random.default_rng(0).integers(-3, 4, q.shape).astype(np.float32)
    gradient = jax.jit(jax.grad(lambda q: jnp.vdot(q.dequantize(), cotangent), allow_int=True))(q)
    steps = q.qvalue.astype(np.float32) - np.repeat(q.zero_point, 16, 1)[:, :40]
    expected = np.add.reduceat(steps * cotangent[:, q.order], [0, 16, 32], axis=1)
    assert_same_values(gradient.scale, expected)


def test_float_codes_and_zero_points_get_gradients():
    def total(codes, zero_point):
        return QuantizedArray(codes, 2.0, zero_point, block=(None,)).dequantize().sum()

    codes, zero_point = jax.jit(jax.grad(total, (0, 1)))(np.ones(3, jnp.float8_e4m3fn), 0.5)
    assert_same_values(codes, [2, 2, 2])
    assert zero_point == -6

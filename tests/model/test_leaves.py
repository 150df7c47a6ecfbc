"""The values, places and arguments of `quantize_model`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import NamedSharding
from support import f64
from support.meshes import AUTO, EXPLICIT, cpu_mesh, put
from support.quantized_models import blocks_in, packed_model, shaped

from jaxgemm import accelerate, quantize, quantize_model

pytestmark = pytest.mark.by_gain

X = shaped(8, 256)


def draw(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(jnp.bfloat16)


def linear(w, x):
    return x @ w


def test_a_stack_that_is_stored_in_another_order_has_the_values_of_quantize():
    def fn(w, x):
        return jax.lax.map(lambda w: x @ w, w.swapaxes(0, 1))

    w, x = draw(256, 2, 32), draw(8, 256)
    q = packed_model(fn, w, x)
    expected = quantize(w, jnp.int4, block=(128, 1, 1), search=True).dequantize()
    np.testing.assert_array_equal(q.dequantize(), expected)
    exact = np.einsum("td,dle->lte", f64(x), f64(expected))
    np.testing.assert_allclose(f64(jax.jit(accelerate(fn))(q, x)), exact, atol=0.01 * exact.max())
    template = jax.eval_shape(functools.partial(quantize_model, fn, dtype=jnp.int4), w, x)
    assert jax.tree.structure(template) == jax.tree.structure(q)
    assert [x.shape for x in jax.tree.leaves(template)] == [x.shape for x in jax.tree.leaves(q)]


@pytest.mark.parametrize(("axis_type", "dtype"), [(AUTO, jnp.int8), (EXPLICIT, jnp.uint4)])
def test_a_weight_keeps_its_sharding(axis_type, dtype):
    mesh, w = cpu_mesh([axis_type] * 2), draw(256, 64)
    q = quantize_model(linear, put(mesh, w, "y", "x"), X, dtype=dtype)
    assert q.block == (64, 1)
    for leaf in jax.tree.leaves(q):
        assert leaf.sharding.is_equivalent_to(NamedSharding(mesh, P("y", "x")), 2)
    whole = quantize(w, dtype, block=(128, 1), search=dtype == jnp.uint4)
    # A value halfway between two codes may take either.
    got, expected = (f64(x.astype("float32").dequantize()) for x in (jax.device_get(q), whole))
    np.testing.assert_array_equal(abs(got - f64(w)), abs(expected - f64(w)))


def test_shapes_keep_theirs_through_shard_map():
    mesh = cpu_mesh([AUTO], x=2)

    @jax.shard_map(mesh=mesh, in_specs=(P("x"), P()), out_specs=P("x"))
    def gathering(w, x):
        return x @ jax.lax.all_gather(w, "x", tiled=True)

    w = jax.ShapeDtypeStruct((256, 256), jnp.bfloat16, sharding=NamedSharding(mesh, P("x")))
    assert packed_model(gathering, w, X).scale.sharding.spec == P("x", None)


def test_shards_that_no_group_fits_are_left_with_a_warning():
    sharding = NamedSharding(cpu_mesh([AUTO], x=4), P("x"))
    w, x = jax.ShapeDtypeStruct((576, 256), jnp.bfloat16, sharding=sharding), shaped(8, 576)
    with pytest.warns(UserWarning, match=r"blocks of \(16, 1\)"):
        assert quantize_model(linear, w, x, dtype=jnp.int4) is w
    assert quantize_model(linear, w, x, dtype=jnp.int4, group=None).block == (None, 1)


def test_a_second_call_takes_what_where_left_and_a_shared_array_stays_shared():
    def fn(p, x):
        return x @ p["a"] @ p["b"] @ p["c"]

    params = dict.fromkeys("abc", shaped(256, 256))
    first = packed_model(fn, params, X, where=lambda path, leaf: path[0].key != "c")
    second = packed_model(fn, first, X, dtype=jnp.int8, group=None)
    assert blocks_in(second) == {"a": (128, 1), "b": (128, 1), "c": (None, 1)}
    assert second["a"] is first["a"] is first["b"]


def test_a_terminal_shows_progress_and_a_log_does_not(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal in "01":
        monkeypatch.setenv("TTY_COMPATIBLE", is_terminal)
        quantize_model(linear, draw(256, 64), X, dtype=jnp.int8)
        assert ("Quantizing weights" in capsys.readouterr().err) == (is_terminal == "1")


def test_warnings_of_an_f32_model_and_of_one_without_weights():
    w, x = shaped(256, 256, dtype="float32"), shaped(8, 256, dtype="float32")
    with pytest.warns(UserWarning, match="(?s)product of float32.*cast params to bfloat16"):
        assert quantize_model(linear, w, x, dtype=jnp.int8).block == (128, 1)
    with pytest.warns(UserWarning, match="nothing is quantized"):
        assert quantize_model(lambda w, x: x @ x.T, w, x, dtype=jnp.int8) is w


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"fn": {}}, TypeError, "fn must be a function, got dict"),
        ({"dtype": jnp.bfloat16}, TypeError, "dtype must be int8, .* got bfloat16"),
        ({"group": 48}, ValueError, "multiple of 32, .* got 48"),
        ({"group": 0}, ValueError, "got 0"),
        ({"group": (128, 1)}, TypeError, r"got \(128, 1\). The axis is found"),
        ({"dtype": jnp.float8_e4m3fn, "symmetric": False}, ValueError, "for integer codes"),
        ({"where": "head"}, TypeError, "where must be a function"),
        ({"where": lambda path, leaf: None}, TypeError, "True or False, got None"),
    ],
)
def test_bad_arguments(changes, error, message):
    settings = {"fn": linear, "dtype": jnp.int4} | changes
    with pytest.raises(error, match=message):
        quantize_model(settings.pop("fn"), shaped(256, 256), X, **settings)

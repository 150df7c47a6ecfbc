"""An operand of full f32 that a loop does not change is split once, before it."""

import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.accelerated import array, run
from support.modes import SPLIT_F32
from support.programs import cuda_text, spec

from jaxgemm import accelerate, explain, gemm, options
from jaxgemm._route import call, preparation

LARGE = spec((256, 4096), "float32"), spec((4096, 4096), "float32")
X, W = array(64, 68, dtype="float32"), array(68, 68, seed=1, dtype="float32") / 4
CHOOSER = preparation._preparation.__wrapped__


def dot(x, w):
    return jnp.dot(x, w, precision="highest")


def layer(x, w):
    return jnp.tanh(dot(x, w))


def looped(body, length=16):
    return lambda x, w: lax.fori_loop(0, length, lambda _, x: body(x, w), x)


def with_jvp(fn):
    ruled = jax.custom_jvp(fn)
    ruled.defjvps(lambda dx, _, x, w: dot(dx, w), lambda dw, _, x, w: dot(x, dw))
    return ruled


def with_vjp(fn):
    ruled = jax.custom_vjp(fn)
    ruled.defvjp(lambda *xw: (fn(*xw), xw), lambda xw, g: (dot(g, xw[1].T), dot(xw[0].T, g)))
    return ruled


def loss(fn):
    return lambda *args: (fn(*args) ** 2).sum()


def lowered(fn, *args):
    """How many operands are split beforehand, and for each product the role that it is handed."""
    lines = cuda_text(fn, *args).splitlines()
    products = [re.search(r'presplit = "(\w)"', x) for x in lines if "@jaxgemm_gemm" in x]
    roles = sorted(x[1] if x else "" for x in products)
    return sum("custom_call @jaxgemm_presplit" in x for x in lines), roles


PLACES = {
    "fori_loop": looped(layer),
    "while_loop": lambda x, w: lax.while_loop(lambda x: x.max() > 1, lambda x: dot(x, w), x),
    "nested, in jits": looped(jax.jit(looped(jax.jit(lambda x, w: layer(x, w.T)), 2))),
    "checkpoint": looped(jax.checkpoint(layer)),
    "custom_jvp": looped(with_jvp(layer)),
    "custom_vjp": looped(with_vjp(layer)),
    "a direct call": looped(lambda x, w: gemm(x, w, precision="highest")),
    "against layers": lambda x, w: lax.map(lambda x: layer(x, w), jnp.stack([x, -x] * 4)),
}


@pytest.mark.by_gain
@pytest.mark.parametrize("fn", PLACES.values(), ids=PLACES)
def test_it_is_split_outside_everything(fn, for_h100):
    (entry,) = explain(accelerate(fn), *LARGE)
    assert "hoisted out of the loop, a kernel splits b once" in entry.reason
    assert entry.workspace_bytes < 2 * LARGE[0].size * 4
    names = [eqn.params.get("name") for eqn in jax.make_jaxpr(accelerate(fn))(*LARGE).eqns]
    assert names.count("jaxgemm_hoisted") == 1
    assert lowered(accelerate(fn), *LARGE) == (1, ["b"])


@pytest.mark.by_gain
def test_either_side_and_once_for_each_direction(for_h100):
    fn = looped(lambda x, w: dot(w.T, dot(w, jnp.tanh(dot(w, x)))))
    assert lowered(accelerate(fn), spec((4096, 256), "float32"), LARGE[1]) == (2, ["a"] * 3)


@pytest.mark.by_gain
def test_the_estimate_counts_the_split_once(for_h100):
    once, short, long = (
        explain(accelerate(fn), *LARGE)[0] for fn in (layer, looped(layer), looped(layer, 256))
    )
    assert (once.kernel, once.split_k) == (long.kernel, long.split_k)
    assert long.microseconds < short.microseconds < 0.7 * once.microseconds


NEVER = {
    "no loop": layer,
    "a carry": lambda x, w: looped(lambda xw, _: (layer(*xw), -xw[1]))((x, w), None),
    "tf32": looped(jnp.dot),
    "a plan that splits nothing": lambda x, w: looped(layer)(x[:64, :256], w[:256, :256]),
}


@pytest.mark.parametrize("fn", NEVER.values(), ids=NEVER)
def test_nothing_is_split_beforehand(fn, for_h100):
    assert lowered(accelerate(fn), *LARGE) == (0, [""])


def test_nor_on_another_card_or_a_mesh(for_h100):
    fn = accelerate(looped(layer), where=lambda _: True)
    with options(device="A100"):
        assert lowered(fn, *LARGE) == (0, [""])
    rows = jax.NamedSharding(jax.make_mesh((2,), "x", (jax.sharding.AxisType.Auto,)), jax.P("x"))
    x = jax.ShapeDtypeStruct((512, 4096), "float32", sharding=rows)
    assert "presplit" not in cuda_text(fn, x, LARGE[1])


@pytest.mark.by_gain
def test_transformations_keep_it_where_the_operand_stays(for_h100):
    fn, (x, w) = accelerate(looped(layer)), LARGE
    assert lowered(jax.vmap(fn, (0, None)), spec((256, 4096), "float32"), w) == (1, ["b"])
    assert lowered(jax.vmap(jax.jit(fn), (0, None)), spec((2, *x.shape), x.dtype), w) == (1, ["b"])
    for inner in (fn, jax.jit(fn)):
        assert lowered(jax.vmap(inner, (None, 0)), x, spec((2, *w.shape), w.dtype)) == (0, [""])
    assert lowered(lambda x, w: jax.jvp(lambda x: fn(x, w), [x], [x]), x, w) == (1, ["b", "b"])
    assert lowered(jax.grad(loss(fn)), x, w) == (1, ["", "b"])
    assert lowered(accelerate(jax.grad(loss(looped(layer)))), x, w) == (2, ["b", "b"])


@pytest.fixture
def however_small(monkeypatch):
    """Small products get a `_split` kernel, and their operands are presplit but not copied."""
    settings = call._settings
    monkeypatch.setattr(call, "_settings", lambda *x: settings(*x) | {"kernel": SPLIT_F32.glob})
    monkeypatch.setattr(preparation, "_WORTH_A_COPY", math.inf)
    monkeypatch.setattr(preparation, "_presplitting", preparation._presplitting.__wrapped__)
    monkeypatch.setattr(preparation, "_preparation", lambda *_: None)


def both(x):
    return jnp.stack([x, -x / 2])


TRANSFORMATIONS = {
    "none": lambda fn: fn,
    "vmap of x": lambda fn: lambda x, w: jax.vmap(jax.jit(fn), (0, None))(both(x), w),
    "vmap of w": lambda fn: lambda x, w: jax.vmap(jax.jit(fn), (None, 0))(x, both(w)),
    "jvp": lambda fn: lambda *xw: jax.jvp(fn, xw, xw),
    "grad": lambda fn: jax.grad(loss(fn), (0, 1)),
    "grad of a checkpoint": lambda fn: jax.grad(loss(jax.checkpoint(fn)), (0, 1)),
}


@pytest.mark.parametrize("transformed", TRANSFORMATIONS.values(), ids=TRANSFORMATIONS)
def test_values(transformed, path, however_small):
    fn = looped(layer, 2)
    assert "splits b once" in explain(accelerate(fn), X, W, device="H100")[0].reason
    assert_close(*(run(transformed(each), X, W) for each in (accelerate(fn), fn)))


def assert_close(ours, plain):
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4), ours, plain)


@pytest.mark.parametrize("around", [jax.checkpoint, with_jvp, with_vjp])
def test_gradients_through_a_call(around, on_kernels, however_small):
    fn = looped(around(layer), 2)
    assert_close(*(run(jax.grad(loss(each), (0, 1)), X, W) for each in (accelerate(fn), fn)))


def test_the_transpose_along_the_operand(on_kernels, however_small):
    def transposed(wrap):
        def fn(w):
            return lax.map(lambda x: dot(x, w), both(X))

        return jax.grad(loss(lambda w: jax.jvp(wrap(fn), [W], [w])[1]))

    assert_close(*(run(transposed(wrap), W) for wrap in (accelerate, lambda fn: fn)))


def test_a_copy_is_split_in_its_turn(on_kernels, however_small, monkeypatch):
    monkeypatch.setattr(preparation, "_preparation", CHOOSER)
    fn, args = looped(layer, 2), (X[:, :67], W[:67, :67])
    (entry,) = explain(accelerate(fn), *args, device="H100")
    assert re.search("XLA .* b once.*splits b once", entry.reason)
    assert_close(*(run(each, *args) for each in (accelerate(fn), fn)))


def test_a_result_that_runs_along_m(on_kernels, however_small):
    fn = looped(lambda x, w: jnp.tanh(dot(x.T, w).T), 2)
    (entry,) = explain(accelerate(fn), X.T, W, device="H100")
    assert re.search("are swapped.*splits b once", entry.reason)
    assert_close(*(run(each, X.T, W) for each in (accelerate(fn), fn)))

"""`.place` is the user's own line, wherever the product itself was written."""

import inspect
import re
import textwrap

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from flax import linen as nn
from jax.extend import source_info_util
from support.programs import spec

import jaxgemm
from jaxgemm import accelerate, explain, gemm

pytestmark = pytest.mark.usefixtures("native")

X, W = spec((16, 1024)), spec((1024, 1024))


def lines(findings, fn):
    """Of each place, counted from the `def` of `fn`."""
    _, first = inspect.getsourcelines(fn)
    places = [re.fullmatch(rf"{re.escape(__file__)}:(\d+):\d+ \(.+\)", x.place) for x in findings]
    assert all(places), [x.place for x in findings]
    return [int(place[1]) - first for place in places]


def on_h100(fn, *args):
    return explain(fn, *args, device="H100")


def installed(package, source):
    """The names that a module of an installed package defines."""
    names = {"jax": jax, "nn": nn}
    file = f"/opt/env/lib/python3/site-packages/{package}/layers.py"
    exec(compile(textwrap.dedent(source), file, "exec"), names)
    return names


def test_direct_calls_and_their_backward_products():
    def fn(x, w):
        x = gemm(x, w, activation="gelu")
        x = jaxgemm.ragged_dot(x, w[None], jnp.array([16]))
        return jaxgemm.conv_general_dilated(x[:, :, None], w[:, :, None], (1,), "SAME").sum()

    assert lines(on_h100(jax.grad(fn), X, W), fn) == [1, 2, 3, 3, 2, 1]


@pytest.mark.parametrize("grad", ["inside", "outside"])
def test_layers_of_flax_and_equinox(grad):
    linear = eqx.nn.Linear(1, 1, use_bias=False, key=jax.random.key(0))

    def fn(x, w):
        x = nn.Dense(1024, use_bias=False).apply({"params": {"kernel": w}}, x)
        return jax.vmap(eqx.tree_at(lambda x: x.weight, linear, w))(x).sum()

    step = accelerate(jax.value_and_grad(fn)) if grad == "inside" else jax.grad(accelerate(fn))
    assert lines(on_h100(step, X, W), fn) == [1, 2, 2, 1]


def test_a_librarys_jit_that_is_traced_once_has_each_callers_line():
    layer = installed("library", "layer = jax.jit(lambda x, w: x @ w)")["layer"]

    def fn(x, w):
        x = layer(x, w)
        return layer(x, w)

    assert lines(on_h100(fn, X, W), fn) == lines(on_h100(accelerate(fn), X, W), fn) == [1, 2]


def test_a_layer_that_is_accelerated_by_itself():
    layer = accelerate(nn.Dense(1024, use_bias=False).apply)

    def fn(x, w):
        x = layer({"params": {"kernel": w}}, x)
        return layer({"params": {"kernel": w}}, x)

    assert lines(on_h100(jax.jit(fn), X, W), fn) == [1, 2]


def test_each_sibling_has_its_own_line():
    apply = nn.Dense(1024, use_bias=False).apply

    def fn(x, w, v):
        first = apply({"params": {"kernel": w}}, x)
        return first, apply({"params": {"kernel": v}}, x)

    entries = on_h100(accelerate(fn), X, W, W)
    assert all("beside its siblings" in entry.reason for entry in entries)
    assert lines(entries, fn) == [1, 2]


def test_dequantizations_also_within_jaxs_own_functions():
    def fn(x, w):
        return x @ jnp.where(True, w, 0)

    q = jax.eval_shape(lambda w: jaxgemm.quantize(w, "int4", block=(32, 1)), W)
    assert lines(on_h100(accelerate(fn), X, q).dequantizations, fn) == [1]


MODEL = """
    def model(x, w):
        return nn.Dense(1024, use_bias=False).apply({"params": {"kernel": w}}, x)
"""


@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.jit], ids=["plain", "jit"])
def test_a_model_that_is_installed_has_its_own_lines(wrap):
    model = wrap(installed("my_model", MODEL)["model"])
    assert "my_model/layers.py:3:" in on_h100(accelerate(model), X, W)[0].place
    x, w = jnp.ones((16, 1024), "complex64"), jnp.ones((1024, 1024), "complex64")
    with pytest.raises(ValueError, match=r"my_model/layers.py:3:\d+ \(model\) is left to XLA"):
        accelerate(model, strict=True)(x, w)


def test_without_a_line_of_the_users_it_is_the_librarys_or_else_the_callers():
    apply = nn.Dense(1024, use_bias=False).apply
    assert "flax/linen/linear.py" in on_h100(apply, {"params": {"kernel": W}}, X)[0].place
    assert lines(on_h100(gemm, X, W), on_h100) == [1]


def test_jaxs_own_messages_name_the_caller_too():
    def fn(x):
        return gemm(x, x)

    assert __file__ in source_info_util.summarize(jax.make_jaxpr(fn)(W).eqns[0].source_info)

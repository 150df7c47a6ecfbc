"""`checkpoint_name` stops no fold, and a policy saves and spares what it does without us."""

import math

import jax
import jax.numpy as jnp
import pytest
from jax import checkpoint_policies as policies
from jax import lax, nn
from jax.ad_checkpoint import checkpoint_name as name
from jax.ad_checkpoint import print_saved_residuals
from jax.interpreters.partial_eval import dce_jaxpr
from support.accelerated import array, assert_same_value_and_gradient, fused, products, stacked
from support.programs import cuda_text, spec

from jaxgemm import accelerate
from jaxgemm._base.tracing import nested_equations
from jaxgemm._primitives import siblings
from jaxgemm._primitives.primitive import product_p

X, W, UP, BIAS = array(48, 32), array(32, 32, seed=1), array(32, 32, seed=2), array(32, seed=3)
ARGS = X, W, UP, BIAS


def f32(x):
    return x.astype("float32")


def halves(x, w, up, bias, name):
    z = name(x @ jnp.concatenate([w, up], 1), "a")
    gate, up = jnp.split(z, 2, -1)
    return nn.silu(gate) * name(up, "b")


def shared_operand(x, w, up, bias, name):
    y = name(jnp.sin(x).T, "a")
    return name(y.T @ w, "b") * (y.T @ up)


# Each has the names "a" and "b". Then come the steps of its first product.
LAYERS = {
    "result": (
        lambda x, w, up, bias, name: name(nn.gelu(name(x @ w, "a") + bias), "b"),
        "bias gelu",
    ),
    "biased": (
        lambda x, w, up, bias, name: name(nn.relu(name(x @ w + bias, "a")), "b"),
        "bias relu",
    ),
    "residual": (lambda x, w, up, bias, name: x + name(name(x @ w, "a") + bias, "b"), "c bias"),
    "laid_out": (lambda x, w, up, bias, name: name(name(x @ w, "a").T * 2, "b").T, "alpha"),
    "scaled": (lambda x, w, up, bias, name: name(name(x @ w, "a") * bias, "b") + x, "scale c"),
    "widened": (
        lambda x, w, up, bias, name: nn.silu(name(f32(name(x @ w, "a")) + f32(bias), "b")).astype(
            x.dtype
        ),
        "bias silu",
    ),
    "gated": (
        lambda x, w, up, bias, name: nn.silu(name(x @ w, "a")) * name(x @ up, "b"),
        "silu gate",
    ),
    "activated": (
        lambda x, w, up, bias, name: name(name(nn.sigmoid(x @ w), "a") * (x @ up), "b"),
        "sigmoid gate",
    ),
    "gated_in_f32": (
        lambda x, w, up, bias, name: (
            nn.silu(f32(name(x @ w, "a"))) * name(f32(x @ up), "b")
        ).astype(x.dtype),
        "silu gate",
    ),
    "halves": (halves, "silu gate"),
    "operand": (shared_operand, ""),
}
each_layer = pytest.mark.parametrize("layer", LAYERS)

OFFLOADING = policies.save_and_offload_only_these_names(
    names_which_can_be_saved=["b"],
    names_which_can_be_offloaded=["a"],
    offload_src="device",
    offload_dst="pinned_host",
)
POLICIES = {
    "a": policies.save_only_these_names("a"),
    "b": policies.save_any_names_but_these("a"),
    "offloading": OFFLOADING,
    "anything": policies.save_anything_except_these_names("a"),
    "none": policies.save_only_these_names("z"),
}


def model(layer, name=name):
    """The backward pass needs the layer's result, for the gradient of the next weight."""
    return lambda x, w, up, bias: LAYERS[layer][0](x, w, up, bias, name) @ jnp.cos(up)


def gradient(fn):
    return jax.value_and_grad(lambda *args: f32(fn(*args)).sum(), (0, 1, 2, 3))


def saved_bytes(fn):
    """In the device's memory, and in the host's."""
    traced = jax.make_jaxpr(lambda *args: jax.vjp(fn, *args)[1])(*ARGS)
    made = {x for x in traced.jaxpr.outvars if x not in traced.jaxpr.invars}
    return [
        sum(x.aval.size * x.aval.dtype.itemsize for x in made if x.aval.memory_space == space)
        for space in (jax.memory.Space.Device, jax.memory.Space.Host)
    ]


def multiply_adds(fn):
    traced = jax.make_jaxpr(fn)(*ARGS).jaxpr
    live, _ = dce_jaxpr(traced, [True] * len(traced.outvars))

    def count(eqn):
        if eqn.primitive is siblings.siblings_p:
            return sum(map(count, siblings.member_equations(eqn)))
        if eqn.primitive is product_p:
            product = eqn.params["product"]
            sizes = product.sizes(product.named(x.aval for x in eqn.invars))
            return math.prod(sizes.values()) * (1 + product.gated)
        if eqn.primitive is lax.dot_general_p:
            (summed, _), _ = eqn.params["dimension_numbers"]
            return eqn.outvars[0].aval.size * math.prod(eqn.invars[0].aval.shape[x] for x in summed)
        return 0

    return sum(map(count, nested_equations(live)))


@each_layer
def test_a_name_costs_nothing_where_no_policy_asks(for_h100, layer):
    with_names, without = model(layer), model(layer, lambda x, _: x)
    assert fused(with_names, *ARGS)[0] == LAYERS[layer][1]
    for transform in (lambda fn: fn, gradient):
        ours, bare = (cuda_text(accelerate(transform(x)), *ARGS) for x in (with_names, without))
        assert ours == bare


@pytest.mark.parametrize(
    ("layer", "policy"),
    [
        *((layer, "a") for layer in LAYERS),
        *((layer, "b") for layer in ("biased", "scaled", "gated", "gated_in_f32", "halves")),
        *((layer, "offloading") for layer in ("result", "gated")),
        *((layer, "anything") for layer in ("biased", "activated", "halves")),
        ("gated", "none"),
    ],
)
def test_a_policy_saves_and_recomputes_no_more_than_without_us(layer, policy):
    def checkpoint(fn):
        return jax.checkpoint(fn, policy=POLICIES[policy])

    plain = checkpoint(model(layer))
    saved, work = saved_bytes(plain), multiply_adds(gradient(plain))
    is_outside = policy == "a"
    ours = checkpoint(accelerate(model(layer))) if is_outside else accelerate(plain)
    own = saved_bytes(ours)
    assert all(x <= y and bool(x) == bool(y) for x, y in zip(own, saved, strict=True))
    assert multiply_adds(gradient(ours)) <= work
    if layer not in ("scaled", "widened"):  # whose derivatives need the bare sum
        assert " ".join(products(gradient(ours), *ARGS)[0].fused).startswith(LAYERS[layer][1])


@pytest.mark.parametrize("layer", ["result", "gated", "halves"])
def test_a_gradient_inside_recomputes_no_more(layer):
    plain = gradient(jax.checkpoint(model(layer), policy=POLICIES["a"]))
    assert multiply_adds(accelerate(plain)) == multiply_adds(plain)


def test_a_residual_shows_its_name(capsys):
    fn = jax.checkpoint(accelerate(model("gated")), policy=policies.save_only_these_names("a", "b"))
    print_saved_residuals(fn, *ARGS)
    made = [x for x in capsys.readouterr().out.splitlines() if "from the argument" not in x]
    assert [x.split(" from ")[0] for x in made] == [f"bf16[48,32] named '{x}'" for x in "ab"]


@pytest.mark.parametrize("layer", ["gated", "widened"])
def test_a_frozen_layer_is_not_multiplied_again(layer):
    def fn(x, w, up, bias):
        return LAYERS[layer][0](*lax.stop_gradient((x, w, up, bias)), name) @ up

    plain = jax.checkpoint(fn, policy=POLICIES["a"])
    assert saved_bytes(accelerate(plain)) == saved_bytes(plain)
    assert multiply_adds(gradient(accelerate(plain))) == multiply_adds(gradient(plain))


def test_a_named_ragged_product_is_not_multiplied_again():
    sizes = jnp.array([40, 8])

    def fn(x, w, up, bias):
        return nn.gelu(name(lax.ragged_dot(x, jnp.stack([w, up]), sizes), "a")) @ up

    ours = jax.checkpoint(accelerate(fn), policy=POLICIES["a"])
    assert [x.fused for x in products(gradient(ours), *ARGS)] == [("gelu", "saved"), *[()] * 5]
    assert saved_bytes(ours) == [X.nbytes + sizes.nbytes, 0]


def test_values_and_gradients_under_a_policy(on_kernels):
    def fn(*args):
        layers = ("result", "activated", "halves")
        return [jax.checkpoint(model(x), policy=POLICIES["a"])(*args) for x in layers]

    assert_same_value_and_gradient(fn, *ARGS)


def test_a_named_layer_is_read_from_its_stack():
    def layers(x, stack):
        return lax.scan(lambda x, w: (x @ name(w, "w"), None), x, stack)[0]

    assert stacked(accelerate(layers), spec((16, 1024)), spec((4, 1024, 1024))) == ["b"]

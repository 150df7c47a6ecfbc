"""An operand that a loop does not change is copied once, before it."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxprs_in_params
from support.accelerated import array, assert_same_value, assert_same_value_and_gradient, int4, run
from support.programs import cuda_text, spec

from jaxgemm import accelerate, explain, gemm, options
from jaxgemm._route import preparation

ODD = spec((256, 4095)), spec((4095, 4095))
X, W = array(8, 13), array(13, 13, seed=1)


def hoisted(fn, *args):
    """For each product, what is done before the loop."""
    entries = explain(accelerate(fn), *args, device="H100")
    return [" ".join(re.findall("the loop, XLA (.*?) once", entry.reason)) for entry in entries]


def copies(fn, *args):
    """The calls around each copy that is made for a loop."""

    def within(jaxpr, around):
        for eqn in jaxpr.eqns:
            if eqn.params.get("name") == "jaxgemm_hoisted":
                yield around
            for inner in jaxprs_in_params(eqn.params):
                yield from within(inner, f"{around} {eqn.primitive.name}".strip())

    return list(within(jax.make_jaxpr(accelerate(fn))(*args).jaxpr, ""))


def layer(x, w):
    return jnp.tanh(x @ w).astype(x.dtype)


def looped(body, length=32):
    return lambda x, *rest: lax.fori_loop(0, length, lambda _, x: body(x, *rest), x)


def until_small(body):
    return lambda x, w: lax.while_loop(lambda x: x.max() > 0.5, lambda x: body(x, w) / 2, x)


def with_jvp(fn):
    ruled = jax.custom_jvp(fn)
    ruled.defjvps(lambda dx, _, x, w: dx @ w, lambda dw, _, x, w: x @ dw / 2)
    return ruled


def with_vjp(fn):
    ruled = jax.custom_vjp(fn)
    ruled.defvjp(lambda x, w: (fn(x, w), (x, w)), lambda xw, g: (g @ xw[1], xw[0].T @ g / 2))
    return ruled


KINDS = {
    "odd": ("bfloat16", "bfloat16", 4095, "transposes and pads b"),
    "odd f32": ("float32", "float32", 4095, "transposes and pads b"),
    "narrower": ("float32", "float16", 4096, "transposes and widens b"),
    "in place of two terms": ("bfloat16", "float32", 4096, ""),
    "suitable": ("bfloat16", "bfloat16", 4096, ""),
}


@pytest.mark.parametrize(("x", "w", "size", "expected"), KINDS.values(), ids=KINDS)
def test_the_kernel_then_copies_nothing(x, w, size, expected):
    args = spec((512, size), x), spec((size, size), w)
    assert hoisted(looped(layer), *args) == [expected]
    (entry,) = explain(accelerate(looped(layer)), *args, device="H100")
    assert entry.workspace_bytes == 0
    assert not re.search("padded|realigned", entry.kernel)
    assert "terms" not in entry.reason


def test_eight_bit_operands():
    fn = looped(lambda x, w: jnp.dot(x, w, preferred_element_type="int32").astype("int8"))
    assert hoisted(fn, spec((2048, 4096), "int8"), spec((4096, 4096), "int8")) == ["transposes b"]


PLACES = {
    "fori_loop": looped(layer),
    "while_loop": until_small(layer),
    "nested loops": looped(until_small(looped(layer, 2))),
    "jits": looped(jax.jit(lambda x, w: jax.jit(layer)(x, w.T))),
    "checkpoint": looped(jax.checkpoint(layer)),
    "custom_jvp": looped(with_jvp(layer)),
    "custom_vjp": looped(with_vjp(layer)),
    "a direct call": looped(gemm),
    "twice": looped(lambda x, w: jax.jit(layer)(layer(x, w), w)),
}


@pytest.mark.parametrize("fn", PLACES.values(), ids=PLACES)
def test_one_copy_is_made_outside_everything(fn):
    assert copies(fn, *ODD) == [""]
    assert all(hoisted(fn, *ODD))


def test_it_leaves_only_the_loops_that_keep_its_operand():
    fn = looped(lambda x, w: looped(layer)(x, w * x[0]))
    assert copies(fn, *ODD) == ["scan"]


def test_both_weights_of_a_gate():
    fn = looped(lambda x, w, v: jax.nn.silu(x @ w) * (x @ v))
    assert hoisted(fn, *ODD, ODD[1]) == ["transposes and pads b transposes and pads up"]


NEVER = {
    "no loop": layer,
    "one turn": looped(layer, 1),
    "a branch": looped(lambda x, w: lax.cond(x[0, 0] > 0, layer, lambda x, w: x, x, w)),
    "a carry": lambda *xw: looped(lambda xw: (layer(*xw), -xw[1]))(xw),
    "a scanned layer": lambda x, w: lax.scan(lambda *xw: (layer(*xw), ()), x, jnp.stack([w] * 9)),
    "an indexed layer": lambda x, w: looped(lambda x, ws: layer(x, ws[1]))(x, jnp.stack([w] * 9)),
    "a narrowing cast": lambda x, w: looped(lambda x, w: layer(x, w.astype(x.dtype)))(
        x, w.astype("float32")
    ),
}


@pytest.mark.parametrize("fn", NEVER.values(), ids=NEVER)
def test_nothing_is_hoisted(fn):
    assert hoisted(fn, *ODD) == [""]
    assert not copies(fn, *ODD)


def test_nor_for_codes_or_shards_or_a_demanded_kernel(whatever_it_costs):
    assert hoisted(looped(layer), X, W) != [""]
    with options(batch_invariant=True):
        assert hoisted(looped(layer), X, W) == [""]
    fn = looped(lambda x, w: (x @ w)[:, :1] + x)
    assert hoisted(fn, array(8, 32), int4(32, 13)) == [""]
    with jax.set_mesh(jax.make_mesh((2,), ("x",))):
        assert hoisted(
            looped(layer), jax.device_put(X, jax.P("x")), jax.device_put(W, jax.P())
        ) == [""]


def test_the_largest_copies_go_if_all_would_take_too_much_memory():
    def body(x, small, *large):
        return sum((layer(x, w)[:, :4095] for w in large), layer(x, small))

    large = spec((4095, 2**17 + 1))  # of 1 GiB
    assert all(hoisted(looped(body), *ODD, large))
    assert [bool(x) for x in hoisted(looped(body), *ODD, large, large)] == [True, False, False]


@pytest.mark.by_gain
def test_the_decision_counts_the_copy_once(for_h100):
    args = spec((256, 2044)), spec((2044, 2044))
    once, short, long = (
        explain(accelerate(fn), *args)[0] for fn in (layer, looped(layer, 16), looped(layer, 256))
    )
    assert once.kernel == "xla" != short.kernel
    assert long.microseconds < short.microseconds < short.plain_microseconds
    assert short.plain_microseconds == pytest.approx(long.plain_microseconds)
    assert "jaxgemm_gemm" in cuda_text(accelerate(looped(layer, 16)), *args)


@pytest.mark.by_gain
def test_nothing_remains_of_a_product_that_is_left(for_h100):
    fn, args = looped(jax.jit(layer)), (spec((256, 1023)), spec((1023, 1023)))
    taken = accelerate(fn, where=lambda _: True)
    assert "hoisted" in explain(taken, *args)[0].reason
    assert cuda_text(accelerate(fn), *args) == cuda_text(fn, *args)


def test_values_and_gradients(whatever_it_costs, on_kernels):
    fn = looped(jax.checkpoint(jax.jit(layer)), 3)
    assert copies(fn, X, W) == [""]
    assert_same_value_and_gradient(fn, X, W)


@pytest.mark.parametrize("with_rule", [with_jvp, with_vjp])
def test_a_rule_still_gives_the_gradient(with_rule, whatever_it_costs):
    fn = looped(with_rule(layer), 2)
    assert copies(fn, X, W) == [""]
    slopes = [
        run(jax.grad(lambda w, each=each: each(X, w).sum()), W) for each in (accelerate(fn), fn)
    ]
    np.testing.assert_allclose(*(x.astype("float32") for x in slopes), rtol=0.05, atol=0.05)


def test_a_while_loop_over_a_constant(whatever_it_costs):
    fn = until_small(jax.jit(lambda x, _: layer(x, W)))
    assert copies(fn, X, W) == [""]
    assert_same_value(fn, X, W)


@pytest.mark.parametrize("side", ["K", "N"])
def test_padding_keeps_infinities_and_makes_no_nan(side, whatever_it_costs, monkeypatch):
    candidates = preparation._Chooser._candidates

    def padding_that_side(chooser, found):
        padded = (x for x in candidates(chooser, found) if "pads" in x["b"].verbs())
        return itertools.islice((x for x in padded if ("a" in x) == (side == "K")), 1)

    monkeypatch.setattr(preparation._Chooser, "_candidates", padding_that_side)

    def steps(x, w, bias):
        return lax.scan(lambda _, x: ((), x @ w + bias), (), jnp.stack([x, -x]))[1]

    x, w = jnp.sign(X).at[0, -1].set(jnp.inf), jnp.sign(W).at[-1, -1].set(-jnp.inf)
    args = x, w, jnp.sign(X[1])
    (entry,) = explain(accelerate(steps), *args, device="H100")
    assert ("cuts the padding" if side == "N" else "pads a to match") in entry.reason

    def results(fn):
        def with_gradients(*args):
            result, pull = jax.vjp(fn, *args)
            return result, *pull(jnp.ones_like(result))

        return [np.float32(x) for x in run(with_gradients, *args)]

    np.testing.assert_equal(results(accelerate(steps)), results(steps))

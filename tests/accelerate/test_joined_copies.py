"""The pass that makes an operand also pads or transposes it, if only products read it."""

import itertools
import re

import jax
import jax.numpy as jnp
import pytest
from support.accelerated import array, assert_same_value_and_gradient
from support.programs import spec

from jaxgemm import accelerate, explain

TALL = spec((8192, 50257))


def joined(fn, *args):
    """For each product, what the passes before it do."""
    entries = explain(fn, *args, device="H100")
    return [" ".join(re.findall(r"XLA ([\w ]*) in the pass", x.reason)) for x in entries]


def after_a_pass(x, w):
    return jax.nn.silu(x) @ w


def test_misaligned_rows_are_padded_and_the_kernel_copies_nothing():
    args = spec((8191, 50257)), spec((50257, 768))
    assert joined(accelerate(after_a_pass), *args) == ["pads a"]
    assert explain(accelerate(after_a_pass), *args, device="H100")[0].workspace_bytes == 0


def test_one_of_two_f32_operands_that_run_across_k_is_written_k_major():
    def after(fn):
        args = spec((8192, 1024), "float32"), spec((8192, 1024), "float32")
        return joined(accelerate(lambda x, w: x.T @ fn(w)), *args)

    assert after(jnp.tanh) == ["transposes b"]
    assert after(jax.nn.soft_sign) == [""]  # which XLA would transpose twice
    assert after(jax.nn.relu) == ["transposes b"]
    assert after(jax.nn.softplus) == [""]  # likewise, behind its custom rule


def test_two_products_share_one_padded_copy():
    @accelerate
    def both(logits, w, x):
        cotangent = jax.nn.silu(logits)
        return cotangent @ w, jnp.einsum("tv,td->vd", cotangent, x)

    args = TALL, spec((50257, 768)), spec((8192, 768))
    assert joined(both, *args) == ["pads a"] * 2
    copies = [x for x in jax.make_jaxpr(both)(*args).eqns if x.outvars[0].aval.shape[0] == 8192]
    assert sum(x.params.get("name") == "jaxgemm_matched" for x in copies) == 1


OTHERS = {
    "an argument": accelerate(jnp.matmul),
    "also returned": accelerate(lambda x, w: ((y := jax.nn.silu(x)) @ w, y)),
    "also summed": accelerate(lambda x, w: ((y := jax.nn.silu(x)) @ w, y.sum(0))),
    "mapped outside": lambda x, w: jax.vmap(accelerate(after_a_pass), (0, None))(
        x.reshape(2, 4096, -1), w
    ),
}


@pytest.mark.parametrize("fn", OTHERS.values(), ids=OTHERS)
def test_any_other_operand_is_left_to_the_kernel(fn):
    assert joined(fn, TALL, spec((50257, 768))) == [""]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("spelling", ["mk,kn->mn", "km,nk->nm", "zkm,kzn->mzn"])
def test_values_and_gradients(whatever_it_costs, on_kernels, spelling, dtype):
    sizes = {"z": 2, "m": 259, "k": 261, "n": 263}
    shapes = ([sizes[x] for x in axes] for axes in spelling.partition("->")[0].split(","))
    args = [array(*x, seed=i).astype(dtype) / 4 for x, i in zip(shapes, itertools.count())]

    def fn(a, b):
        return jnp.sin(jnp.einsum(spelling, jnp.sin(a), jnp.sin(b)))

    assert joined(accelerate(fn), *args) != [""]
    assert_same_value_and_gradient(fn, *args)

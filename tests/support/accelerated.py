"""Compares an accelerated function with its plain self, and asks what was folded."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm import accelerate, explain, quantize
from support import f64, normal
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain, quick_jit
from tools.fuzz.oracles.bound import dense as dense
from tools.fuzz.oracles.bound import is_quantized as is_quantized


def array(*shape, seed=0, dtype="bfloat16"):
    """Small enough that sums of 32 products stay where activations bend."""
    return jnp.asarray((f64(normal(shape, "float32", seed)) / 2).astype(jnp.dtype(dtype)))


@functools.cache
def int4(*shape, seed=0, block=(32, 1)):
    return run(lambda w: quantize(w, "int4", block=block), array(*shape, seed=seed))


def run(fn, *args):
    return quick_jit(fn)(*args)


def loss_of(fn):
    """A sum with a different weight on each element, so that a misplaced one shows."""

    def loss(*args):
        leaves = jax.tree.leaves(fn(*args))
        weights = [np.random.default_rng(0).uniform(-0.5, 1, x.shape).astype("f") for x in leaves]
        return sum((x.astype("float32") * w).sum() for x, w in zip(leaves, weights, strict=True))

    return loss


def gradient_of(fn, args):
    """Along every argument that is a wide float."""
    floats = ("bfloat16", "float16", "float32")
    moving = [i for i, x in enumerate(args) if not is_quantized(x) and x.dtype in floats]
    return jax.grad(loss_of(fn), moving)


def assert_same_value(fn, *args):
    assert_as_accurate_as_plain(accelerate(fn), fn, *args)


def assert_same_value_and_gradient(fn, *args):
    """With `grad` outside `accelerate`, and inside."""
    gradient = gradient_of(fn, args)

    def plain(*args):
        slopes = gradient(*args)
        return {"value": fn(*args), "outside": slopes, "inside": slopes}

    def ours(*args):
        return {
            "value": accelerate(fn)(*args),
            "outside": gradient_of(accelerate(fn), args)(*args),
            "inside": accelerate(gradient)(*args),
        }

    assert_as_accurate_as_plain(ours, plain, *args)


def fused(fn, *args):
    """For each product of the accelerated function, what it has folded, as one string."""
    return [" ".join(entry.fused) for entry in products(accelerate(fn), *args)]


def products(fn, *args):
    """The explanation, which must hold none of JAX's own products."""
    explanation = explain(fn, *args)
    assert not [entry for entry in explanation if "JAX's own" in entry.reason]
    return explanation


def primitives(fn, *args):
    return [eqn.primitive.name for eqn in jax.make_jaxpr(accelerate(fn))(*args).eqns]


def stacked(fn, *args):
    """For each product, the operands that a GPU would read from their stacks, as one string."""
    entries = explain(fn, *args, device="H100")
    found = (re.search("its layer of (.*) from the stack", entry.reason) for entry in entries)
    return [match[1].replace(",", "") if match else "" for match in found]


def dequantized(fn, *args):
    """The reasons, on a GPU."""
    return [each.reason for each in explain(fn, *args, device="H100").dequantizations]


def run_folded(expected, fn, *args):
    """The result of the accelerated function, whose one product has folded what is expected."""
    assert fused(fn, *args) == [expected]
    return jax.jit(accelerate(fn))(*args)

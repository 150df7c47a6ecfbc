"""A product of full f32 that is handed an operand's terms, in a buffer of their own."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm
from jaxgemm._primitives.presplit import presplit
from jaxgemm._primitives.siblings import handing_terms
from jaxgemm._route.preparation import _around_k
from jaxgemm._route.shares import presplit_call
from support.modes import SPLIT_F32

# Each with the shapes of a and b, and the role that is presplit.
FORMS = {
    "a, K-major": ("mk,kn->mn", [(136, 96), (96, 72)], "a"),
    "a, M-major and odd": ("km,kn->mn", [(131, 67), (131, 37)], "a"),
    "b, K-major and odd": ("mk,nk->mn", [(35, 131), (139, 131)], "b"),
    "b, N-major": ("mk,kn->mn", [(72, 64), (64, 136)], "b"),
    "batched": ("bmk,bkn->bmn", [(3, 20, 70), (3, 70, 37)], "b"),
    "K within M": ("xkm,kn->xmn", [(3, 70, 21), (70, 24)], "a"),
    "two axes of K": ("mjk,jkn->mn", [(24, 5, 16), (5, 16, 40)], "b"),
}


def whole_numbers(shapes, seed=0):
    """Too few are 0 for the exact kernel to take over."""
    rng = np.random.default_rng(seed)
    return [rng.choice(np.float32([-3, -2, -1, 1, 2, 3]), shape) for shape in shapes]


def product_of(spec):
    """On a `_split` kernel, however small."""

    def multiply(a, b):
        (of_a, of_b), result = spec.split("->")[0].split(","), spec.split("->")[1]
        summed, batch = ([x for x in of_a if x in of_b and (x in result) == y] for y in (0, 1))
        numbers = [[[own.index(x) for x in xs] for own in (of_a, of_b)] for xs in (summed, batch)]
        with jaxgemm.options(kernel=SPLIT_F32.glob):
            return jaxgemm.dot_general(a, b, numbers, precision="highest")

    return multiply


def call_of(spec, a, b, role):
    """The product, and its call if that reads the terms."""
    (eqn,) = jax.make_jaxpr(product_of(spec))(a, b).eqns
    product = eqn.params["product"]
    return product, presplit_call(product, {"a": a, "b": b}, "cuda", role)


def multiplied(spec, a, b, role, split_from=None):
    """The result and the kernel's name. The terms are those of `split_from`, if that is given."""
    operands = {"a": jnp.asarray(a), "b": jnp.asarray(b)}
    product, call = call_of(spec, a, b, role)
    source = operands[role] if split_from is None else jnp.asarray(split_from)
    source = source.reshape(_around_k(product, role, source.shape))
    terms = presplit(source, call.plan.presplit_bytes, product.options)

    def multiply(operand):
        return product_of(spec)(**{**operands, role: operand})

    return handing_terms(multiply, role, operands[role], terms), call.plan.kernel

"""The calls of the ragged products that several test files make."""

import jax

import jaxgemm
from tools.fuzz.oracles.ragged import RAGGED_CONTRACTING


@jax.jit
def ragged_vjp(lhs, rhs, sizes, cotangent, offset=None):
    """What `support.ragged.value_and_gradients` is the oracle for."""
    result, backward = jax.vjp(
        lambda lhs, rhs: jaxgemm.ragged_dot(lhs, rhs, sizes, group_offset=offset), lhs, rhs
    )
    return result, *backward(cotangent)


def weight_gradient(lhs, rhs, sizes, **settings):
    return jaxgemm.ragged_dot_general(lhs, rhs, sizes, RAGGED_CONTRACTING, **settings)

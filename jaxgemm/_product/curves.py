"""A product's curves on XLA's ops, with a derivative that keeps only their arguments.

Their tangent is a primitive, so that the backward pass recomputes the f32 slopes under any policy.
One that saves everything would look inside a `jax.checkpoint`, and keep them.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from jaxgemm._base import dtypes
from jaxgemm._base.compat import transposable_checkpoint
from jaxgemm._base.meshes import varying_alike
from jaxgemm._base.tracing import Arrays
from jaxgemm._product.steps import Curve, Tangents


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def apply_curves(
    curves: Sequence[Curve], dtype: np.dtype, held_as: np.dtype | None, sums: Arrays
) -> Arrays:
    """The result and then the wide `sums`, as `dtype`. As on the kernels, derivatives see those."""
    values = sums
    for curve in curves:
        values = curve.apply(values, held_as)
    return tuple(x.astype(dtype) for x in (*values, *sums))


@apply_curves.defjvp
def _apply_curves_jvp(
    curves: Sequence[Curve],
    dtype: np.dtype,
    held_as: np.dtype | None,
    primals: tuple[Arrays],
    tangents: tuple[Arrays],
) -> tuple[Arrays, Arrays]:
    results = apply_curves(curves, dtype, held_as, *primals)
    rounded = [tangent.astype(dtype) for tangent in tangents[0]]
    return results, (curves_tangent(curves, results[1:], rounded), *rounded)


def curves_tangent(curves: Sequence[Curve], saved: Arrays, tangents: Tangents) -> jax.Array:
    """Of the result, from the curves' arguments and their tangents."""
    moving = tuple(tangent is not None for tangent in tangents)
    operands = varying_alike(*saved, *(x for x in tangents if x is not None))
    return chain_rule_p.bind(*operands, curves=tuple(curves), moving=moving)


# Its operands have one type: the argument of each branch, then a tangent for each that is `moving`.
chain_rule_p = Primitive("jaxgemm_chain_rule")


def chain_rule(*operands: jax.Array, curves: Sequence[Curve], moving: Sequence[bool]) -> jax.Array:
    dtype = operands[0].dtype
    wide = [x.astype(dtypes.FLOAT32 if dtype.itemsize < 4 else dtype) for x in operands]
    values, given = tuple(wide[: len(moving)]), iter(wide[len(moving) :])
    tangents: Tangents = [next(given) if moves else None for moves in moving]
    for curve in curves[:-1]:
        tangents, values = curve.tangent(values, tangents), curve.apply(values, None)
    (tangent,) = curves[-1].tangent(values, tangents)
    assert tangent is not None
    return tangent.astype(dtype)


def _along(operands: Sequence[Any], indices: Sequence[int], params: dict[str, Any]) -> Any:
    """As a function of those operands alone. Higher derivatives recompute the slopes too."""
    recomputed = transposable_checkpoint(functools.partial(chain_rule, **params))

    def function(*changed: jax.Array) -> jax.Array:
        given = dict(zip(indices, changed, strict=True))
        return recomputed(*(given.get(index, x) for index, x in enumerate(operands)))

    return function


def _jvp(primals: Sequence[jax.Array], tangents: Sequence[Any], **params: Any) -> Any:
    indices = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    moving, their_tangents = ([each[i] for i in indices] for each in (primals, tangents))
    return jax.jvp(_along(primals, indices, params), moving, their_tangents)


def _transpose(cotangent: Any, *operands: Any, **params: Any) -> list[jax.Array | None]:
    if isinstance(cotangent, ad.Zero):
        return [None] * len(operands)
    indices = [i for i, x in enumerate(operands) if ad.is_undefined_primal(x)]
    types = [operands[i].aval for i in indices]
    found = iter(jax.linear_transpose(_along(operands, indices, params), *types)(cotangent))
    return [next(found) if i in indices else None for i in range(len(operands))]


def _batch(
    axis_data: Any, operands: Sequence[jax.Array], mapped: Sequence[int | None], **params: Any
) -> tuple[jax.Array, int | None]:
    if all(axis is None for axis in mapped):
        return chain_rule_p.bind(*operands, **params), None
    stack = jax.vmap(lambda *each: each, in_axes=tuple(mapped))
    return chain_rule_p.bind(*stack(*operands), **params), 0


chain_rule_p.def_abstract_eval(lambda first, *_, **params: first.update(weak_type=False))
chain_rule_p.def_impl(functools.partial(xla.apply_primitive, chain_rule_p))
mlir.register_lowering(chain_rule_p, mlir.lower_fun(chain_rule, multiple_results=False))
ad.primitive_jvps[chain_rule_p] = _jvp
ad.primitive_transposes[chain_rule_p] = _transpose
batching.fancy_primitive_batchers[chain_rule_p] = _batch

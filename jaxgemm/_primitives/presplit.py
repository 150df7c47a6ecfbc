"""Splits an operand of full f32 into its terms once, for the kernels of many products to read.

The result only repeats what the operand holds, and has no derivative. `siblings_p` hands it over.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad, batching, mlir

from jaxgemm._base.options import Options
from jaxgemm._base.tracing import compiled_primitive, devices_sharing, register_lowering
from jaxgemm._route.call import lower_presplitting

presplit_p = compiled_primitive("jaxgemm_presplit")


def presplit(x: jax.Array, size: int, options: Options) -> jax.Array:
    """Of `[outer, K, inner]`, into as many bytes as a plan asks for."""
    return presplit_p.bind(x, words=size // 4, options=options)[0]


def in_doubt(_: jax.Array, *, words: int, options: Options) -> list[jax.Array]:
    """Where no kernel runs. Should one get this after all, it finds every line in doubt."""
    return [jnp.ones(words, jnp.uint32)]


def _abstract_eval(x: Any, *, words: int, options: Options) -> list[Any]:
    sharding = x.sharding.update(spec=jax.P())
    return [x.update(shape=(words,), dtype=jnp.dtype("uint32"), weak_type=False, sharding=sharding)]


def _lower(platform: str, ctx: mlir.LoweringRuleContext, x: Any, **params: Any) -> Any:
    if params["options"].has_handler(platform) and devices_sharing(ctx) == 1:
        return lower_presplitting(ctx, x)
    return mlir.lower_fun(functools.partial(in_doubt, **params))(ctx, x)


def _jvp(primals: Sequence[jax.Array], _: Any, **params: Any) -> Any:
    results = presplit_p.bind(*primals, **params)
    return results, [ad.Zero(jax.typeof(results[0]).to_tangent_aval())]


def _batch(values: Sequence[jax.Array], axes: Sequence[int], **params: Any) -> Any:
    """No product reads a mapped one, so this is dead code."""
    each = functools.partial(presplit_p.bind, **params)
    return lax.map(each, jnp.moveaxis(values[0], axes[0], 0)), [0]


presplit_p.def_abstract_eval(_abstract_eval)
register_lowering(presplit_p, _lower)
ad.primitive_jvps[presplit_p] = _jvp
ad.primitive_transposes[presplit_p] = lambda *_, **__: [None]
batching.primitive_batchers[presplit_p] = _batch

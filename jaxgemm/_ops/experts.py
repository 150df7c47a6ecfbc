"""What `moe` computes, on checked arguments: one routing, and then a stage in and a stage out.

Each stage is a checkpoint whose products no derivative reads. So it keeps only its arguments, at no
extra product, and a kernel that fuses a stage has only that function to replace.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import varying_alike
from jaxgemm._base.tracing import Arrays
from jaxgemm._kinds.ragged.rows import Rows, places_of
from jaxgemm._ops.ragged import ragged_dot, ragged_dot_general
from jaxgemm._product.steps.activation import ACTIVATIONS

GPT_OSS = "gpt_oss"
_GPT_OSS_SLOPE = 1.702


class Form(NamedTuple):
    """The layer's static settings."""

    activation: str
    limit: float | None
    gate_up: str | None
    transpose_w: bool


class Matrices(NamedTuple):
    """Each expert's for one product. `w` may be quantized."""

    w: Any
    bias: jax.Array | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Routing:
    """A row is one choice of one token. Rows are sorted by expert, and those of none come last."""

    order: jax.Array  # each row's place among the choices
    places: jax.Array  # each choice's row
    experts: jax.Array  # each row's, among those held
    sizes: jax.Array  # each expert's number of rows
    k: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, experts: jax.Array, count: int) -> Routing:
        """`experts` is `[tokens, k]`, with `count` for one that is not held."""
        choices = experts.ravel()
        ordered, order = lax.sort_key_val(choices, lax.iota(jnp.int32, choices.size))
        # Comparing is one pass. A count by `bincount` would scatter, and a search would loop.
        is_own = lax.iota(jnp.int32, count)[:, None] == choices[None]
        sizes = is_own.sum(1, dtype=jnp.int32)
        return cls(order, places_of(order), ordered, sizes, experts.shape[1])

    @property
    def of_tokens(self) -> Rows:
        return Rows(lax.div(self.order, jnp.int32(self.k)), self.places, self.k)

    @property
    def of_choices(self) -> Rows:
        return Rows(self.order, self.places, 1)


def layer(
    form: Form,
    x: jax.Array,
    inward: tuple[Matrices, ...],
    down: Matrices,
    experts: jax.Array,
    weights: jax.Array,
    offset: jax.Array | None,
) -> jax.Array:
    """`x` is `[..., D]`, and `inward` has the gate's matrices, if any, and then `up`'s."""
    shape, count, k = x.shape, down.w.shape[0], experts.shape[-1]
    # Under `shard_map`, their gradients are then added over devices by token, and not by row.
    x, weights, *_ = varying_alike(x, weights, *jax.tree.leaves((inward, down, experts, offset)))
    if 0 in (x.size, k, count):
        return jnp.zeros_like(x)
    x, experts = x.reshape(-1, shape[-1]), experts.reshape(-1, k)
    own = experts if offset is None else experts - offset.reshape(())  # negative if it wraps
    is_held = (experts >= 0) & (own >= 0) & (own < count)
    routing = Routing.of(jnp.where(is_held, own, count), count)
    weights = weights.astype(_wide(x)).ravel()
    shares = routing.of_choices.spread(jnp.where(is_held.ravel(), weights, 0))
    sums = jax.checkpoint(functools.partial(_stage_in, form))(x, inward, routing)
    y = jax.checkpoint(functools.partial(_stage_out, form))(sums, shares, down, routing)
    return y.reshape(shape)


def _stage_in(form: Form, x: jax.Array, inward: tuple[Matrices, ...], routing: Routing) -> Arrays:
    """The gate's arguments."""
    rows = routing.of_tokens.spread(x)
    return tuple(_affine(form, rows, matrices, routing) for matrices in inward)


def _stage_out(
    form: Form, sums: Arrays, shares: jax.Array, down: Matrices, routing: Routing
) -> jax.Array:
    """The shares apply before the product, so that their gradient does not need its result."""
    hidden = _gated(form, *(x.astype(shares.dtype) for x in sums)) * shares[:, None]
    rows = _affine(form, hidden.astype(sums[0].dtype), down, routing, shares[:, None])
    return routing.of_tokens.collect(rows)


def _gated(form: Form, *sums: jax.Array) -> jax.Array:
    if form.gate_up == "halves":
        sums = tuple(jnp.split(sums[0], 2, axis=1))
    elif form.gate_up == "interleaved":
        rows, width = sums[0].shape
        sums = jnp.unstack(sums[0].reshape(rows, width // 2, 2), axis=2)
    gate, *up = sums
    if form.limit is not None:
        gate, up = jnp.minimum(gate, form.limit), [jnp.clip(x, -form.limit, form.limit) for x in up]
    if form.activation == GPT_OSS:
        return ACTIVATIONS["silu"].function(_GPT_OSS_SLOPE * gate) / _GPT_OSS_SLOPE * (up[0] + 1)
    activated = ACTIVATIONS[form.activation].function(gate)
    return activated * up[0] if up else activated


def _affine(
    form: Form, rows: jax.Array, matrices: Matrices, routing: Routing, bias_factor: Any = 1
) -> jax.Array:
    summed = ((1,), (2 if form.transpose_w else 1,))
    numbers = lax.RaggedDotDimensionNumbers((summed, ((), ())), (0,), (0,))
    result = ragged_dot_general(rows, matrices.w, routing.sizes, numbers, None, rows.dtype)
    if matrices.bias is None:
        return result
    bias = _bias_of_rows(rows.dtype, matrices.bias.astype(_wide(rows)), routing)
    return (result.astype(bias.dtype) + bias_factor * bias).astype(rows.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _bias_of_rows(dtype: Any, bias: jax.Array, routing: Routing) -> jax.Array:
    return bias.at[routing.experts].get(mode="fill", fill_value=0)


@_bias_of_rows.defjvp
def _bias_tangent(dtype: Any, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """As a ragged product, whose transpose sums each expert's rows where a gather's scatters."""
    bias, routing = primals
    ones, stack = jnp.ones((routing.order.size, 1), dtype), tangents[0][:, None].astype(dtype)
    precision = lax.Precision.HIGHEST if dtype == bias.dtype else None
    tangent = ragged_dot(ones, stack, routing.sizes, precision)
    return _bias_of_rows(dtype, *primals), tangent.astype(bias.dtype)


def _wide(x: jax.Array) -> Any:
    return x.dtype if x.dtype.itemsize > 2 else dtypes.FLOAT32

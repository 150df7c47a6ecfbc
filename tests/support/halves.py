"""The ways in which models write a gated layer whose two weights are one array."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Spelling(NamedTuple):
    fn: Callable  # of `x`, which is [B, T, D], and the weight
    shape: Callable  # of the weight, from D and F
    depth: int  # its axis D, from the end


def gated(gate, up):
    return jax.nn.silu(gate) * up


def split(x, w):
    return gated(*jnp.split(x @ w, 2, -1))


def sliced(x, w):
    z, half = x @ w.T, len(w) // 2
    return z[..., :half] * jax.nn.silu(z[..., half:])


def reshaped(x, w):
    z = (x @ w).reshape(*x.shape[:-1], 2, -1)
    return gated(z[..., 0, :], z[..., 1, :])


def einsum(subscripts):
    def fn(x, w):
        z = jnp.einsum(f"...d,{subscripts}->...nf", x, w)
        return gated(z[..., 0, :], z[..., 1, :])

    return fn


def in_f32(x, w):
    gate, up = jnp.split(x @ w, 2, -1)
    return gated(gate.astype("float32"), up.astype("float32")).astype(x.dtype)


def by_rows(x, w):
    """As Equinox has it."""
    return jax.vmap(jax.vmap(lambda row: gated(*jnp.split(w @ row, 2))))(x)


def by_heads(x, w):
    return gated(*jnp.split(jnp.einsum("btd,dhf->bthf", x, w), 2, -1))


def _columns(d, f):
    return d, 2 * f


SPELLINGS = {
    "split": Spelling(split, _columns, -2),
    "second_half_gates": Spelling(lambda x, w: gated(*jnp.split(x @ w, 2, -1)[::-1]), _columns, -2),
    "sliced": Spelling(sliced, lambda d, f: (2 * f, d), -1),
    "reshaped": Spelling(reshaped, _columns, -2),
    "unstacked": Spelling(
        lambda x, w: gated(*jnp.unstack((x @ w).reshape(*x.shape[:2], 2, -1), axis=2)), _columns, -2
    ),
    "in_f32": Spelling(in_f32, _columns, -2),
    "by_rows": Spelling(by_rows, lambda d, f: (2 * f, d), -1),
    "by_heads": Spelling(by_heads, lambda d, f: (d, 2, f), -3),
    "gemma": Spelling(einsum("nfd"), lambda d, f: (2, f, d), -1),
    "einsum_first": Spelling(einsum("ndf"), lambda d, f: (2, d, f), -2),
    "einsum_middle": Spelling(einsum("dnf"), lambda d, f: (d, 2, f), -3),
    "indexed": Spelling(lambda x, w: gated(x @ w[0], x @ w[1]), lambda d, f: (2, d, f), -2),
    "indexed_rows": Spelling(
        lambda x, w: gated(x @ w[1].T, x @ w[0].T), lambda d, f: (2, f, d), -1
    ),
    "indexed_middle": Spelling(
        lambda x, w: gated(x @ w[:, 0], x @ w[:, 1]), lambda d, f: (d, 2, f), -3
    ),
    "turned_weight": Spelling(
        lambda x, w: gated(*(x @ y for y in jnp.split(w.T, 2, 1))), lambda d, f: (2 * f, d), -1
    ),
    "weight_split": Spelling(
        lambda x, w: gated(*(x @ y for y in jnp.split(w, 2, 1))), _columns, -2
    ),
}

"""Random layers of experts, and the dense layer that `moe` must equal."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm
from support import normal

_ACTIVATIONS = {"silu": jax.nn.silu, "gelu": jax.nn.gelu, "sigmoid": jax.nn.sigmoid}

FORMS = {
    "gated": {},
    "plain": {"gated": False, "biased": True, "activation": "sigmoid"},
    "halves": {"gate_up": "halves", "transpose_w": True, "activation": "gelu", "limit": 1.5},
    "gpt_oss": {"gate_up": "interleaved", "biased": True, "activation": "gpt_oss", "limit": 1.5},
}


def draw(tokens, k, width, hidden, count, dtype="float32", gated=True, biased=False, **keywords):
    """The floats that `moe` takes, by name, and its other keywords. `tokens` is a shape."""
    inward = (width, hidden * (2 if keywords.get("gate_up") else 1))
    sides = {"up": inward, "down": (hidden, width)}
    if gated and not keywords.get("gate_up"):
        sides["gate"] = inward
    shapes = {"x": ((*tokens, width), 1), "weights": ((*tokens, k), 1)}
    for name, side in sides.items():
        stored = side[::-1] if keywords.get("transpose_w") else side
        shapes[f"w_{name}"] = (count, *stored), max(side[0], 1) ** -0.5
        if biased:
            shapes[f"b_{name}"] = (count, side[1]), 1
    floats = {
        name: (np.asarray(normal(shape, "float32", seed)) * scale).astype(jnp.dtype(dtype))
        for seed, (name, (shape, scale)) in enumerate(shapes.items())
    }
    return {"w_gate": None, **floats}, keywords


def choices(tokens, k, count, seed=0):
    return np.random.default_rng(seed).integers(count, size=(*tokens, k), dtype=np.int32)


def ours(floats, experts, offset=None, **keywords):
    return jaxgemm.moe(**floats, experts=experts, group_offset=offset, **keywords)


def dense(
    floats, experts, offset=0, activation="silu", limit=None, gate_up=None, transpose_w=False
):
    """Sends every token through every expert."""

    def affine(x, name):
        w = floats[f"w_{name}"]
        y = jnp.einsum("...ei,eio->...eo", x, w.mT if transpose_w else w)
        return y + floats.get(f"b_{name}", 0)

    x, count = floats["x"], len(floats["w_up"])
    each = jnp.repeat(x[..., None, :], count, axis=-2)
    gate, up = affine(each, "up"), None
    if gate_up:
        halves = jnp.split(gate, 2, axis=-1)
        gate, up = halves if gate_up == "halves" else (gate[..., ::2], gate[..., 1::2])
    elif floats["w_gate"] is not None:
        gate, up = affine(each, "gate"), gate
    if limit is not None:
        gate, up = jnp.minimum(gate, limit), jnp.clip(up, -limit, limit)
    if activation == "gpt_oss":
        hidden = gate * jax.nn.sigmoid(1.702 * gate) * (up + 1)
    else:
        hidden = _ACTIVATIONS[activation](gate) * (1 if up is None else up)
    is_chosen = (experts[..., None] == offset + jnp.arange(count)) & (experts[..., None] >= 0)
    shares = jnp.where(is_chosen, floats["weights"][..., None], 0).sum(-2)
    return (affine(hidden, "down") * shares[..., None]).sum(-2)


def with_gradients(layer, **keywords):
    """Its value, and its gradients for the cotangent `x`."""

    def step(floats, *routing):
        y, pull_back = jax.vjp(lambda x: functools.partial(layer, **keywords)(x, *routing), floats)
        return y, *pull_back(floats["x"])

    return step

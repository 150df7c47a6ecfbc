"""Mixture-of-experts layers."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

import jaxgemm
from benchmarks.programs.arrays import BF16, F32, Draws
from benchmarks.programs.definition import Function, Setup, program
from benchmarks.programs.transformer import Weights, swiglu

_AGAINST_THE_DROP_IN = (
    "The plain side calls `jaxgemm.ragged_dot`, since `lax.ragged_dot` is many times slower and "
    "may not fit in memory."
)


def _expert_weights(draw: Draws, count: int, width: int, hidden: int) -> Weights:
    inward = {name: draw.matrix(count, width, hidden) for name in ("gate", "up")}
    return inward | {"down": draw.matrix(count, hidden, width)}


def _chosen_outputs(ragged_dot: Function, weights: Weights, x: Array, choices: Array) -> Array:
    """`[tokens, choices, width]`, by sorting the tokens by expert."""
    order = jnp.argsort(choices.ravel())
    sizes = jnp.bincount(choices.ravel(), length=len(weights["down"]))
    y = swiglu(weights, x[order // choices.shape[1]], lambda rows, w: ragged_dot(rows, w, sizes))
    return y[jnp.argsort(order)].reshape(*choices.shape, -1)


def _layer(dot: Function, weights: Weights, x: Array, shares: Array, choices: Array) -> Array:
    return (_chosen_outputs(dot, weights, x, choices) * shares[..., None].astype(BF16)).sum(1)


def _forward_and_backward(layer: Function) -> Function:
    def step(weights: Weights, x: Array, shares: Array, choices: Array) -> Any:
        y, pull_back = jax.vjp(lambda *args: layer(*args, choices), weights, x, shares)
        return y, pull_back(x)

    return step


def _sorted(
    small: bool, sizes: tuple[int, int, int], around: Function | None, layer: Function = _layer
) -> Setup:
    """Each token takes 8 of 128 experts."""
    tokens, width, hidden, count = (32, 64, 64, 16) if small else (*sizes, 128)
    draw = Draws(BF16)
    logits, choices = lax.top_k(draw.normal(tokens, count, dtype=F32), 8)
    weights, x = _expert_weights(draw, count, width, hidden), draw.normal(tokens, width)
    return Setup(
        functools.partial(layer, lax.ragged_dot),
        (weights, x, jax.nn.softmax(logits), choices),
        around,
        plain_fn=functools.partial(layer, jaxgemm.ragged_dot),
    )


@program(
    "experts-forward",
    "A layer of Qwen3 30B-A3B's experts, on 16384 tokens",
    notes=_AGAINST_THE_DROP_IN,
)
def experts_forward(small: bool) -> Setup:
    return _sorted(small, (16384, 2048, 768), None)


@program("experts-training", "As experts-forward, with its gradients", notes=_AGAINST_THE_DROP_IN)
def experts_training(small: bool) -> Setup:
    return _sorted(small, (16384, 2048, 768), _forward_and_backward)


@program(
    "experts-fine-training",
    "As experts-training, with experts of 1536 x 256 on 24576 tokens",
    notes=_AGAINST_THE_DROP_IN,
    held_out=True,
)
def experts_fine_training(small: bool) -> Setup:
    return _sorted(small, (24576, 1536, 256), _forward_and_backward)

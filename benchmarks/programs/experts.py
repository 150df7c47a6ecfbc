"""Mixture-of-experts layers."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

import jaxgemm
from benchmarks.programs.arrays import BF16, F32, Draws
from benchmarks.programs.definition import Function, Setup, program
from benchmarks.programs.layers import mean_square
from benchmarks.programs.training import gradients_with_input
from benchmarks.programs.transformer import Weights, swiglu

_against_the_drop_in = functools.partial(
    program,
    baseline="calls of `jaxgemm.ragged_dot`",
    notes="`lax.ragged_dot` is many times slower than that baseline, and may not fit in memory.",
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


@_against_the_drop_in(
    "experts-forward",
    "A layer of Qwen3 30B-A3B's experts, on 16384 tokens",
)
def experts_forward(small: bool) -> Setup:
    return _sorted(small, (16384, 2048, 768), None)


@_against_the_drop_in("experts-training", "As experts-forward, with its gradients")
def experts_training(small: bool) -> Setup:
    return _sorted(small, (16384, 2048, 768), _forward_and_backward)


@_against_the_drop_in(
    "experts-fine-training",
    "As experts-training, with experts of 1536 x 256 on 24576 tokens",
    held_out=True,
)
def experts_fine_training(small: bool) -> Setup:
    return _sorted(small, (24576, 1536, 256), _forward_and_backward)


@_against_the_drop_in("experts-moe-training", "As experts-training, by one call of `jaxgemm.moe`")
def experts_moe_training(small: bool) -> Setup:
    def layer(weights: Weights, x: Array, shares: Array, choices: Array) -> Array:
        return jaxgemm.moe(x, weights["gate"], weights["up"], weights["down"], choices, shares)

    return dataclasses.replace(experts_training(small), fn=layer)


@_against_the_drop_in(
    "experts-einsum-combine",
    "As experts-forward on 4096 tokens, with the weighted sum as `einsum('tkd,tk->td')`",
)
def experts_einsum_combine(small: bool) -> Setup:
    def layer(dot: Function, weights: Weights, x: Array, shares: Array, choices: Array) -> Array:
        outputs = _chosen_outputs(dot, weights, x, choices)
        return jnp.einsum("tkd,tk->td", outputs, shares.astype(BF16))

    return _sorted(small, (4096, 2048, 768), None, layer)


@program(
    "experts-with-capacity",
    "Gradients of 8 experts of 1024 x 4096, to which one-hot einsums dispatch 8 x 1024 tokens",
    held_out=True,
)
def experts_with_capacity(small: bool) -> Setup:
    groups, tokens, width, hidden, count = (2, 16, 32, 64, 4) if small else (8, 1024, 1024, 4096, 8)
    capacity = tokens * 5 // (4 * count)

    def loss(weights: Weights, x: Array, choices: Array) -> Array:
        chosen = jax.nn.one_hot(choices, count, dtype=jnp.int32)
        dispatch = jax.nn.one_hot(chosen * chosen.cumsum(1) - 1, capacity, dtype=BF16)
        shares = jax.nn.softmax(x.astype(F32) @ weights["router"]).astype(BF16)
        inputs = jnp.einsum("gsec,gsd->egcd", dispatch, x)
        outputs = swiglu(weights, inputs, functools.partial(jnp.einsum, "egci,eio->egco"))
        return mean_square(jnp.einsum("gsec,egcd->gsd", dispatch * shares[..., None], outputs))

    draw = Draws(BF16)
    weights = _expert_weights(draw, count, width, hidden)
    weights["router"] = draw.matrix(width, count).astype(F32)
    inputs = draw.normal(groups, tokens, width), draw.integers(groups, tokens, below=count)
    return Setup(loss, (weights, *inputs), gradients_with_input)

"""A language model's training step: f32 master weights, bf16 compute, an f32 loss and AdamW."""

import importlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.models.case import Arguments, Step, unstacked

_LEARNING_RATE = 1e-4


def step(
    random_weights: Callable[[jax.Array, Any], dict[str, Any]],
    forward: Callable[[dict[str, Any], jax.Array], jax.Array],
    vocabulary: int,
    batch: int,
    length: int,
) -> Step:
    def loss(weights: Any, tokens: jax.Array) -> jax.Array:
        logits = forward(jax.tree.map(lambda x: x.astype(jnp.bfloat16), weights), tokens[:, :-1])
        return _optax().softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    def run(state: Any, tokens: jax.Array) -> tuple[Any, jax.Array]:
        weights, moments = state
        value, gradients = jax.value_and_grad(loss)(weights, tokens)
        updates, moments = _optax().adamw(_LEARNING_RATE).update(gradients, moments, weights)
        return (_optax().apply_updates(weights, updates), moments), value

    def draw(key: jax.Array) -> dict[str, Arguments]:
        weights_key, tokens_key = jax.random.split(key)
        weights = random_weights(weights_key, jnp.float32)
        weights["layers"] = unstacked(weights["layers"])
        state = weights, _optax().adamw(_LEARNING_RATE).init(weights)
        tokens = jax.random.randint(tokens_key, (batch, length + 1), 0, vocabulary)
        return dict.fromkeys(["xla", "jaxgemm"], Arguments(state, tokens))

    def compared(state: Any, value: jax.Array) -> Any:
        # After one step Adam's first moment is a multiple of the gradient.
        return {"loss": value, "gradient": _optax().tree_utils.tree_get(state[1], "mu")}

    return Step(run, draw, compared)


def _optax() -> Any:
    """Imported on use, so that the other benchmarks and the report run without it."""
    return importlib.import_module("optax")

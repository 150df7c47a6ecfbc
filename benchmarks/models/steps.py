"""The steps that are timed: one of training, and one of decoding."""

import functools
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxgemm
from examples import llama

_LEARNING_RATE = 1e-4
_BLOCKS = {"int4": (128, 1), "int8": (None, 1)}


class Arguments(NamedTuple):
    state: Any  # donated, and replaced by each step
    inputs: Any


@dataclass(frozen=True)
class Step:
    run: Callable[[Any, Any], tuple[Any, jax.Array]]  # `Arguments` to the new state and an output
    draw: Callable[[jax.Array], Mapping[str, Arguments]]  # a key to those of "xla" and "jaxgemm"
    compared: Callable[[Any, jax.Array], Any]  # the arrays of a first step that must agree


def training(
    random_weights: Callable[[jax.Array, Any], dict[str, Any]],
    forward: Callable[[dict[str, Any], jax.Array], jax.Array],
    vocabulary: int,
    batch: int,
    length: int,
) -> Step:
    """Of a language model: f32 master weights, bf16 compute, an f32 loss and AdamW."""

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
        weights["layers"] = _unstacked(weights["layers"])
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


@dataclass(frozen=True)
class Decoder:
    """Llama layers that take a token for each sequence, at the end of its cache."""

    config: llama.Config
    batch: int
    cache_length: int

    def step(self, *, codes: str = "", scanned: bool = False) -> Step:
        """Quantized weights meet the plain model at its fastest, which is unrolled."""
        return Step(self._run, functools.partial(self._draw, codes, scanned), self._compared)

    def _run(self, cache: Any, inputs: Any) -> tuple[Any, jax.Array]:
        layers, x, position = inputs
        x, cache = llama.run_layers(self.config, layers, x, cache, position)
        return cache, x

    def _draw(self, codes: str, scanned: bool, key: jax.Array) -> dict[str, Arguments]:
        layers_key, cache_key, x_key = jax.random.split(key, 3)
        ours = plain = llama.random_layers(self.config, layers_key, jnp.bfloat16)
        if codes:
            quantized = {
                name: jaxgemm.quantize(stack, jnp.dtype(codes), block=_BLOCKS[codes])
                for name, stack in jax.lax.optimization_barrier(plain).items()
                if stack.ndim == 3
            }
            quantized = jax.lax.optimization_barrier(quantized)
            ours = plain | quantized
            plain = plain | {name: stack.dequantize() for name, stack in quantized.items()}
        like = llama.empty_cache(self.config, self.batch, self.cache_length, jnp.bfloat16)["k"]
        cache = dict(
            zip("kv", jax.random.normal(cache_key, (2, *like.shape), like.dtype), strict=True)
        )
        x = jax.random.normal(x_key, (self.batch, 1, self.config.width), jnp.bfloat16)

        def arguments(layers: Any, is_stacked: bool) -> Arguments:
            state, layers = (tree if is_stacked else _unstacked(tree) for tree in (cache, layers))
            return Arguments(state, (layers, x, jnp.int32(self.cache_length - 1)))

        return {"xla": arguments(plain, scanned and not codes), "jaxgemm": arguments(ours, scanned)}

    def _compared(self, cache: Any, x: jax.Array) -> Any:
        if isinstance(cache, list):
            cache = jax.tree.map(lambda *layers: jnp.stack(layers), *cache)
        return {"output": x, "cache": {name: stack[:, :, -1] for name, stack in cache.items()}}


def _unstacked(stacked: Any) -> list[Any]:
    """A list of layers. Drawing them together takes XLA far less compiling than one by one."""
    stacked = jax.lax.optimization_barrier(stacked)
    count = len(jax.tree.leaves(stacked)[0])
    return [jax.tree.map(lambda x, i=index: x[i], stacked) for index in range(count)]

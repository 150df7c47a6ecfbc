"""The steps that are timed: one of training, and one of decoding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

import jaxgemm
from benchmarks.programs.definition import Function, Setup
from examples import llama

_LEARNING_RATE = 1e-4
_BLOCKS = {"int4": (128, 1), "int8": (None, 1)}


def training(
    random_weights: Callable[[jax.Array, Any], dict[str, Any]],
    forward: Callable[[dict[str, Any], jax.Array], jax.Array],
    vocabulary: int,
    batch: int,
    length: int,
) -> Setup:
    """Of a language model: f32 master weights, bf16 compute, an f32 loss and AdamW."""
    import optax

    optimizer = optax.adamw(_LEARNING_RATE)

    def loss(weights: Any, tokens: jax.Array) -> jax.Array:
        logits = forward(jax.tree.map(lambda x: x.astype(jnp.bfloat16), weights), tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    def around(loss: Function) -> Function:
        def step(state: Any, tokens: jax.Array) -> tuple[Any, jax.Array]:
            weights, moments = state
            value, gradients = jax.value_and_grad(loss)(weights, tokens)
            updates, moments = optimizer.update(gradients, moments, weights)
            return (optax.apply_updates(weights, updates), moments), value

        return step

    def compared(result: Any) -> dict[str, jax.Array]:
        (_, moments), value = result
        # After one step Adam's first moment is a multiple of the gradient.
        gradients = jax.tree.leaves_with_path(
            {"gradient": optax.tree_utils.tree_get(moments, "mu")}
        )
        named = {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in gradients}
        return named | {"loss": value}

    weights_key, tokens_key = jax.random.split(jax.random.key(0))
    weights = random_weights(weights_key, jnp.float32)
    weights["layers"] = _unstacked(weights["layers"])
    tokens = jax.random.randint(tokens_key, (batch, length + 1), 0, vocabulary)
    args = (weights, optimizer.init(weights)), tokens
    return Setup(loss, args, around, donate_argnums=(0,), compared=compared)


@dataclass(frozen=True)
class Decoder:
    """Llama layers that take a token for each sequence, at the end of its cache."""

    config: llama.Config
    batch: int
    cache_length: int

    def setup(self, *, codes: str = "", scanned: bool = False) -> Setup:
        """Quantized weights meet the plain model at its fastest, which is unrolled."""
        layers_key, cache_key, x_key = jax.random.split(jax.random.key(0), 3)
        layers = llama.random_layers(self.config, layers_key, jnp.bfloat16)
        if codes:
            layers |= {
                name: jaxgemm.quantize(stack, jnp.dtype(codes), block=_BLOCKS[codes])
                for name, stack in jax.lax.optimization_barrier(layers).items()
                if stack.ndim == 3
            }
        like = llama.empty_cache(self.config, self.batch, self.cache_length, jnp.bfloat16)["k"]
        cache = dict(
            zip("kv", jax.random.normal(cache_key, (2, *like.shape), like.dtype), strict=True)
        )
        x = jax.random.normal(x_key, (self.batch, 1, self.config.width), jnp.bfloat16)
        position = jnp.int32(self.cache_length - 1)
        stacked = cache, layers, x, position
        unrolled = _unstacked(cache), _unstacked(layers), x, position
        return Setup(
            self._step,
            stacked if scanned else unrolled,
            donate_argnums=(0,),
            plain_args=unrolled if scanned and codes else None,
            compared=_output_and_new_entries,
        )

    def _step(self, cache: Any, layers: Any, x: jax.Array, position: jax.Array) -> Any:
        x, cache = llama.run_layers(self.config, layers, x, cache, position)
        return cache, x


def _output_and_new_entries(result: Any) -> dict[str, jax.Array]:
    cache, x = result
    if isinstance(cache, list):
        cache = jax.tree.map(lambda *layers: jnp.stack(layers), *cache)
    return {"output": x} | {f"cache.{name}": stack[:, :, -1] for name, stack in cache.items()}


def _unstacked(stacked: Any) -> list[Any]:
    """A list of layers. Drawing them together takes XLA far less compiling than one by one."""
    stacked = jax.lax.optimization_barrier(stacked)
    count = len(jax.tree.leaves(stacked)[0])
    return [jax.tree.map(lambda x, i=index: x[i], stacked) for index in range(count)]

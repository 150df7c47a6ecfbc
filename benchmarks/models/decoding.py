"""One step of decoding through Llama layers: a token for each sequence, at the end of its cache."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

import jaxgemm
from benchmarks.models.case import Arguments, Step, unstacked
from examples import llama

_BLOCKS = {"int4": (128, 1), "int8": (None, 1)}


@dataclass(frozen=True)
class Decoder:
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
            state, layers = (tree if is_stacked else unstacked(tree) for tree in (cache, layers))
            return Arguments(state, (layers, x, jnp.int32(self.cache_length - 1)))

        return {"xla": arguments(plain, scanned and not codes), "jaxgemm": arguments(ours, scanned)}

    def _compared(self, cache: Any, x: jax.Array) -> Any:
        if isinstance(cache, list):
            cache = jax.tree.map(lambda *layers: jnp.stack(layers), *cache)
        return {"output": x, "cache": {name: stack[:, :, -1] for name, stack in cache.items()}}

"""Random arguments and parameters."""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

BF16, F32 = jnp.bfloat16, jnp.float32

Dense = tuple[Array, Array]  # a matrix and its bias


class Draws:
    """Independent arrays, mostly of `dtype`. Every instance gives the same series."""

    def __init__(self, dtype: Any = F32) -> None:
        self._dtype, self._seeds = dtype, itertools.count()

    def key(self) -> Array:
        return jax.random.key(next(self._seeds))

    def normal(self, *shape: int, scale: float = 1.0, dtype: Any = None) -> Array:
        return _normal(next(self._seeds), shape, dtype or self._dtype, scale)

    def integers(self, *shape: int, below: int) -> Array:
        return jax.random.randint(self.key(), shape, 0, below)

    def matrix(self, *shape: int) -> Array:
        """`[..., in, out]`, which keeps the variance of what it multiplies."""
        return self.normal(*shape, scale=shape[-2] ** -0.5)

    def gain(self, *shape: int) -> Array:
        return 1 + self.normal(*shape, scale=0.1)

    def dense(self, inputs: int, outputs: int) -> Dense:
        return self.matrix(inputs, outputs), self.normal(outputs, scale=0.02)

    def mlp(self, *widths: int) -> list[Dense]:
        return [self.dense(*pair) for pair in itertools.pairwise(widths)]

    def linen(self, model: Any, *inputs: Any) -> Any:
        """A Flax model's variables. No bias is 0, so that a lost one shows."""

        def parameter(path: Any, leaf: Any) -> Array:
            *_, layer, name = (entry.key for entry in path)
            scale = 0.02
            if name == "kernel":
                summed = leaf.shape[:1] if layer in ("query", "key", "value") else leaf.shape[:-1]
                scale = math.prod(summed) ** -0.5
            x = self.normal(*leaf.shape, scale=scale, dtype=leaf.dtype)
            return 1 + x if name == "scale" else x

        return jax.tree.map_with_path(parameter, jax.eval_shape(model.init, self.key(), *inputs))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _normal(seed: int, shape: tuple[int, ...], dtype: Any, scale: float) -> Array:
    wide = jnp.promote_types(dtype, F32)
    # XLA compiles this generator far sooner than the default one.
    return (jax.random.normal(jax.random.key(seed, impl="rbg"), shape, wide) * scale).astype(dtype)

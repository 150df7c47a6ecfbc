"""Smaller models of text, in the layers of Equinox and Flax."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.programs.arrays import Draws
from benchmarks.programs.definition import Setup, program
from benchmarks.programs.layers import cross_entropy
from benchmarks.programs.training import with_adam


@program(
    "bert-equinox",
    "An Adam step of 4 BERT-base layers in Equinox and f32, on 32 x 128 tokens",
    needs=("equinox", "optax"),
)
def bert_equinox(small: bool) -> Setup:
    import equinox as eqx

    batch, length, width, heads, depth = (2, 8, 32, 2, 1) if small else (32, 128, 768, 12, 4)
    draw, vocabulary = Draws(), 50 if small else 30522

    class Layer(eqx.Module):
        attention: eqx.nn.MultiheadAttention
        mlp: eqx.nn.MLP
        norms: list[eqx.nn.LayerNorm]

        def __init__(self) -> None:
            self.attention = eqx.nn.MultiheadAttention(heads, width, key=draw.key())
            self.mlp = eqx.nn.MLP(width, width, 4 * width, 1, jax.nn.gelu, key=draw.key())
            self.norms = [eqx.nn.LayerNorm(width) for _ in range(2)]

        def __call__(self, x: Array) -> Array:
            x = jax.vmap(self.norms[0])(x + self.attention(x, x, x))
            return jax.vmap(self.norms[1])(x + jax.vmap(self.mlp)(x))

    embed = eqx.nn.Embedding(weight=draw.normal(vocabulary, width))
    model = embed, [Layer() for _ in range(depth)], eqx.nn.Linear(width, 3, key=draw.key())
    params, static = eqx.partition(model, eqx.is_array)

    def loss(params: Any, tokens: Array, labels: Array) -> Array:
        embed, layers, classify = eqx.combine(params, static)

        def logits(sentence: Array) -> Array:
            x = jax.vmap(embed)(sentence)
            for layer in layers:
                x = layer(x)
            return classify(x[0])

        return cross_entropy(jax.vmap(logits)(tokens), labels)

    tokens = draw.integers(batch, length, below=vocabulary)
    return with_adam(loss, params, tokens, draw.integers(batch, below=3))


@program(
    "character-gpt",
    "An Adam step of a Flax GPT of width 128 in f32, on 12 x 64 characters",
    needs=("flax", "optax"),
    held_out=True,
)
def character_gpt(small: bool) -> Setup:
    import flax.linen as nn

    batch, length, width, depth = (2, 8, 16, 1) if small else (12, 64, 128, 4)

    class GPT(nn.Module):
        @nn.compact
        def __call__(self, tokens: Array) -> Array:
            embed, mask = nn.Embed(65, width), nn.make_causal_mask(tokens)
            x = embed(tokens) + nn.Embed(length, width)(jnp.arange(length))
            for _ in range(depth):
                x += nn.MultiHeadDotProductAttention(4)(nn.LayerNorm()(x), mask=mask)
                x += nn.Dense(width)(nn.gelu(nn.Dense(4 * width)(nn.LayerNorm()(x))))
            return embed.attend(nn.LayerNorm()(x))

    draw = Draws()
    model: Any = GPT()
    text = draw.integers(batch, length + 1, below=65)
    variables = draw.linen(model, text[:, :-1])
    return with_adam(
        lambda w, x: cross_entropy(model.apply(w, x[:, :-1]), x[:, 1:]), variables, text
    )

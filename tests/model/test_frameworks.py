"""Flax's and Equinox's own layers, with shapes alone."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from support.quantized_models import blocks_in, packed_model, shaped

pytestmark = pytest.mark.by_gain

BF16, TOKENS = jnp.bfloat16, shaped(1, 8, dtype="int32")
ATTENTION = {"query": (128, 1, 1), "key": (128, 1, 1), "value": (128, 1, 1), "out": (2, None, 1)}


def flax(name):
    return pytest.importorskip(f"flax.{name}", reason="Flax lags this jax", exc_type=ImportError)


def call(model, x):
    return model(x)


def test_linen_with_scanned_layers_and_f32_parameters():
    nn = flax("linen")

    class Block(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            attention = nn.MultiHeadDotProductAttention(4, dtype=BF16, name="mix")
            return x + attention(nn.LayerNorm(dtype=BF16)(x)), None

    class Model(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            embed = nn.Embed(2048, 256, dtype=BF16, name="embed")
            stack = nn.scan(
                Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=2
            )
            return embed.attend(stack(name="layers")(embed(tokens), None)[0])

    params = jax.eval_shape(Model().init, jax.random.key(0), TOKENS)
    expected = {f"layers.mix.{name}.kernel": block for name, block in ATTENTION.items()}
    found = blocks_in(packed_model(Model().apply, params, TOKENS)["params"])
    assert found == expected | {"embed.embedding": (128,)}


def test_nnx_keeps_shared_variables_and_leaves_the_original_alone():
    nnx = flax("nnx")

    class Model(nnx.Module):
        def __init__(self):
            settings = {"param_dtype": BF16, "rngs": nnx.Rngs(0)}
            self.embed = nnx.Embed(2048, 256, **settings)
            self.mix = nnx.MultiHeadAttention(4, 256, decode=False, **settings)
            self.norm = nnx.BatchNorm(256, dtype=BF16, **settings)
            self.tied = self.embed.embedding

        def __call__(self, tokens):
            return self.norm(self.mix(self.embed(tokens))) @ self.tied[...].T

    model = nnx.eval_shape(Model)
    result = packed_model(call, model, TOKENS, where=lambda path, _: "key" not in str(path[1]))
    expected = {f"mix.{name}.kernel": ATTENTION[name] for name in ("query", "value", "out")}
    assert blocks_in(result) == expected | {"embed.embedding": (128,), "tied": (128,)}
    assert result.tied is result.embed.embedding
    assert blocks_in(model) == {}


def test_equinox_under_vmap():
    mlp = eqx.filter_eval_shape(eqx.nn.MLP, 256, 256, 512, 1, dtype=BF16, key=jax.random.key(0))
    result = packed_model(lambda model, x: jax.vmap(model)(x), mlp, shaped(8, 256))
    assert blocks_in(result) == {"layers.0.weight": (128,), "layers.1.weight": (128,)}

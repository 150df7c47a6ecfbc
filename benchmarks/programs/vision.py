"""Models of images. Deep unrolled ones have their real widths and fewer layers."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.programs.arrays import BF16, Dense, Draws
from benchmarks.programs.definition import Setup, program
from benchmarks.programs.layers import cross_entropy, dense, layer_norm


@program(
    "vit_train_bf16",
    "Gradients of 4 layers of a Flax ViT-B/16, on 128 images of 197 tokens",
    needs=("flax", "optax"),
)
def vit_train_bf16(small: bool) -> Setup:
    import flax.linen as nn

    batch, pixels, width, heads, depth = (2, 32, 64, 4, 1) if small else (128, 224, 768, 12, 4)

    class ViT(nn.Module):
        @nn.compact
        def __call__(self, x: Array) -> Array:
            x = nn.Conv(width, (16, 16), (16, 16), "VALID", dtype=BF16)(x).reshape(batch, -1, width)
            first = self.param("cls", nn.initializers.zeros, (1, 1, width)).astype(BF16)
            x = jnp.concatenate([jnp.tile(first, (batch, 1, 1)), x], 1)
            x += self.param("pos", nn.initializers.zeros, (1, x.shape[1], width)).astype(BF16)
            for _ in range(depth):
                x += nn.MultiHeadDotProductAttention(heads, dtype=BF16)(nn.LayerNorm(dtype=BF16)(x))
                h = nn.gelu(nn.Dense(4 * width, dtype=BF16)(nn.LayerNorm(dtype=BF16)(x)))
                x += nn.Dense(width, dtype=BF16)(h)
            return nn.Dense(1000)(nn.LayerNorm()(x[:, 0]))

    draw = Draws()
    model: Any = ViT()
    images, labels = draw.normal(batch, pixels, pixels, 3), draw.integers(batch, below=1000)
    args = draw.linen(model, images), images, labels
    return Setup(lambda w, x, y: cross_entropy(model.apply(w, x), y), args, jax.value_and_grad)


@program(
    "dit_denoise_bf16",
    "A call of DiT-XL/2: 28 scanned blocks with heads of 72, on 16 x 256 tokens",
    held_out=True,
)
def dit_denoise_bf16(small: bool) -> Setup:
    batch, tokens, d, heads, depth = (2, 16, 72, 4, 2) if small else (16, 256, 1152, 16, 28)
    draw = Draws(BF16)
    sizes = {"ada": (1, 6), "qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    blocks = {
        name: (0.5 * draw.matrix(depth, m * d, n * d), draw.normal(depth, n * d, scale=0.02))
        for name, (m, n) in sizes.items()
    }

    def denoise(blocks: Any, embed: Array, head: Array, patches: Array, condition: Array) -> Array:
        def block(x: Array, w: dict[str, Dense]) -> tuple[Array, None]:
            modulation = dense(w["ada"], jax.nn.silu(condition))[:, None]
            shift1, gain1, gate1, shift2, gain2, gate2 = jnp.split(modulation, 6, -1)
            qkv = dense(w["qkv"], layer_norm(x) * (1 + gain1) + shift1)
            qkv = qkv.reshape(batch, tokens, 3, heads, -1)
            h = jax.nn.dot_product_attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2])
            x = x + gate1 * dense(w["out"], h.reshape(x.shape))
            h = jax.nn.gelu(dense(w["up"], layer_norm(x) * (1 + gain2) + shift2))
            return x + gate2 * dense(w["down"], h), None

        return layer_norm(lax.scan(block, patches @ embed, blocks)[0]) @ head

    inputs = draw.normal(batch, tokens, 16), draw.normal(batch, d)
    return Setup(denoise, (blocks, draw.matrix(16, d), draw.matrix(d, 32), *inputs))

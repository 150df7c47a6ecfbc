"""Models of images. Deep unrolled ones have their real widths and fewer layers."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.programs.arrays import BF16, Dense, Draws
from benchmarks.programs.definition import Setup, program
from benchmarks.programs.layers import cross_entropy, dense, layer_norm, mean_square, mlp
from benchmarks.programs.training import with_adam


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


@program(
    "unet-diffusion",
    "An Adam step of a Flax U-Net of 128 to 512 channels in bf16, on 32 images of 64 x 64",
    needs=("flax", "optax"),
)
def unet_diffusion(small: bool) -> Setup:
    import flax.linen as nn

    batch, pixels, channels = (2, 8, (8, 16)) if small else (32, 64, (128, 256, 512))
    conv = functools.partial(nn.Conv, kernel_size=(3, 3), dtype=BF16)
    norm = functools.partial(nn.GroupNorm, 8, dtype=BF16)

    def residual(x: Array, time: Array, width: int) -> Array:
        h = conv(width)(nn.silu(norm()(x))) + nn.Dense(width, dtype=BF16)(time)[:, None, None]
        return conv(width)(nn.silu(norm()(h))) + conv(width, kernel_size=(1, 1))(x)

    class UNet(nn.Module):
        @nn.compact
        def __call__(self, x: Array, time: Array) -> Array:
            time = nn.silu(nn.Dense(512, dtype=BF16)(jnp.sin(time[:, None] * jnp.arange(128))))
            x, skips = conv(channels[0])(x), []
            for width in channels[:-1]:
                skips.append(residual(x, time, width))
                x = conv(width, strides=2)(skips[-1])
            x = residual(x, time, channels[-1])
            tokens = norm()(x).reshape(batch, -1, channels[-1])
            x += nn.MultiHeadDotProductAttention(8, dtype=BF16)(tokens).reshape(x.shape)
            for skip in reversed(skips):
                x = jnp.concatenate([x.repeat(2, 1).repeat(2, 2), skip], -1)
                x = residual(x, time, skip.shape[-1])
            return conv(3)(nn.silu(norm()(x)))

    model: Any = UNet()

    def loss(variables: Any, images: Array, noise: Array, time: Array) -> Array:
        return mean_square(model.apply(variables, images + noise, time) - noise)

    draw = Draws()
    images, noise = (draw.normal(batch, pixels, pixels, 3) for _ in range(2))
    time = draw.normal(batch)
    return with_adam(loss, draw.linen(model, images, time), images, noise, time)


@program(
    "nerf",
    "An Adam step of an 8 x 256 radiance field in f32, on 1024 rays of 192 samples",
    needs=("optax",),
)
def nerf(small: bool) -> Setup:
    rays, samples, width = (4, 6, 16) if small else (1024, 192, 256)

    def loss(params: Any, origins: Array, directions: Array, pixels: Array) -> Array:
        points = origins[:, None] + jnp.linspace(2, 6, samples)[:, None] * directions[:, None]
        angles = (points[..., None] * 2.0 ** jnp.arange(10)).reshape(rays, samples, -1)
        encoded = jnp.concatenate([points, jnp.sin(angles), jnp.cos(angles)], -1)
        h = jax.nn.relu(mlp(params[0], encoded, jax.nn.relu))
        field = mlp(params[1], jnp.concatenate([h, encoded], -1), jax.nn.relu)
        depth = jax.nn.softplus(field[..., 3]) * 4 / samples
        shares = jnp.exp(depth - depth.cumsum(1)) * -jnp.expm1(-depth)
        colours = jnp.einsum("rs,rsc->rc", shares, jax.nn.sigmoid(field[..., :3]))
        return mean_square(colours - pixels)

    draw = Draws()
    params = draw.mlp(63, *[width] * 4), draw.mlp(width + 63, *[width] * 4, 4)
    return with_adam(loss, params, *(draw.normal(rays, 3) for _ in range(3)))

"""Trains two layers with every product in block-scaled fp8, and again in bf16.

Run it anywhere: `python examples/train_fp8.py`.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

import jaxgemm
from jaxgemm import QuantizedArray

TOKENS, FEATURES = 256, 256
STEPS, LEARNING_RATE = 60, 0.04

# Each product needs its operands' scales to cover 128 of the axis that it sums.
ALONG_FEATURES, ALONG_TOKENS, SQUARES = (1, 128), (128, 1), (128, 128)

Linear = Callable[[jax.Array, jax.Array], jax.Array]
Saved = tuple[QuantizedArray, QuantizedArray]


def fp8(x: jax.Array, block: tuple[int, int]) -> QuantizedArray:
    return jaxgemm.quantize(x, jnp.float8_e4m3fn, block=block)


@jax.custom_vjp
def fp8_linear(x: jax.Array, w: jax.Array) -> jax.Array:
    """`x @ w`, for bf16 `x[tokens, in]` and `w[in, out]`."""
    return forward(x, w)[0]


def forward(x: jax.Array, w: jax.Array) -> tuple[jax.Array, Saved]:
    weights = fp8(w, SQUARES)  # squares suit the transpose too
    return jaxgemm.gemm(fp8(x, ALONG_FEATURES), weights), (fp8(x, ALONG_TOKENS), weights)


def backward(saved: Saved, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, weights = saved  # fp8 is all that the forward pass keeps
    dx = jaxgemm.gemm(fp8(dy, ALONG_FEATURES), weights.T)
    dw = jaxgemm.gemm(x.T, fp8(dy, ALONG_TOKENS))
    return dx, dw


fp8_linear.defvjp(forward, backward)


def model(linear: Linear, weights: list[jax.Array], x: jax.Array) -> jax.Array:
    first, second = (w.astype(jnp.bfloat16) for w in weights)
    return linear(jax.nn.gelu(linear(x, first)), second).astype(jnp.float32)


def draw_weights(seed: int) -> list[jax.Array]:
    return list(jax.random.normal(jax.random.key(seed), (2, FEATURES, FEATURES)) / FEATURES**0.5)


@functools.partial(jax.jit, static_argnums=0)
def train_step(
    linear: Linear, weights: list[jax.Array], x: jax.Array, target: jax.Array
) -> tuple[list[jax.Array], jax.Array]:
    def loss(weights: list[jax.Array]) -> jax.Array:
        return jnp.square(model(linear, weights, x) - target).sum(axis=1).mean()

    value, gradients = jax.value_and_grad(loss)(weights)
    return [w - LEARNING_RATE * g for w, g in zip(weights, gradients, strict=True)], value


@jax.jit
def draw_batch(step: int, teacher: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Fresh inputs, and what a model with other weights makes of them."""
    x = jax.random.normal(jax.random.key(step), (TOKENS, FEATURES), jnp.bfloat16)
    return x, model(jaxgemm.gemm, teacher, x)


def main() -> None:
    teacher = draw_weights(-1)
    in_fp8 = in_bf16 = draw_weights(-2)
    for step in range(STEPS + 1):
        batch = draw_batch(step, teacher)
        in_fp8, fp8_loss = train_step(fp8_linear, in_fp8, *batch)
        in_bf16, bf16_loss = train_step(jaxgemm.gemm, in_bf16, *batch)
        if step % 10 == 0:
            print(f"step {step:2}: loss {fp8_loss:7.3f} in fp8, {bf16_loss:7.3f} in bf16")

    step_in_fp8 = functools.partial(train_step, fp8_linear)
    try:
        print(f"\n{jaxgemm.explain(step_in_fp8, in_fp8, *batch, device='H100')}")
    except ImportError as error:  # planning needs the extension, which only Linux builds
        print(f"\nNo plan to show: {error}")


if __name__ == "__main__":
    main()

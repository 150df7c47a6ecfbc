"""int4 weights, from `quantize` to a LoRA step. Run it anywhere: `python examples/quantized.py`."""

import jax
import jax.numpy as jnp

import jaxgemm
from jaxgemm import QuantizedArray

ROWS, FEATURES, RANK = 16, 1024, 8
LEARNING_RATE = 0.5

Adapters = tuple[jax.Array, jax.Array]


def relative_error(result: jax.Array, expected: jax.Array) -> float:
    result, expected = result.astype(jnp.float32), expected.astype(jnp.float32)
    return float(jnp.linalg.norm(result - expected) / jnp.linalg.norm(expected))


def loss(adapters: Adapters, frozen: QuantizedArray, x: jax.Array, target: jax.Array) -> jax.Array:
    down, up = (adapter.astype(x.dtype) for adapter in adapters)
    y = jaxgemm.gemm(x, frozen, x @ down @ up, out_dtype=jnp.float32)
    return jnp.mean(jnp.square(y - target))


@jax.jit
def lora_step(
    adapters: Adapters, frozen: QuantizedArray, x: jax.Array, target: jax.Array
) -> Adapters:
    """Only the adapters are differentiated, so the codes and their scales stay as they are."""
    gradients = jax.grad(loss)(adapters, frozen, x, target)
    return jax.tree.map(lambda old, gradient: old - LEARNING_RATE * gradient, adapters, gradients)


def main() -> None:
    keys = jax.random.split(jax.random.key(0), 4)
    x, target = (jax.random.normal(key, (ROWS, FEATURES), jnp.bfloat16) for key in keys[:2])
    w = jax.random.normal(keys[2], (FEATURES, FEATURES), jnp.bfloat16) / FEATURES**0.5

    q = jaxgemm.quantize(w, jnp.int4, block=(128, 1))  # groups of 128 along K
    y = jaxgemm.gemm(x, q)
    print(f"{q} is {w.nbytes / q.nbytes:.1f}x smaller than the bf16 weights.")
    print(f"Its product is {relative_error(y, x @ w):.1%} from theirs, ", end="")
    print(f"and {relative_error(y, x @ q.dequantize()):.1%} from that of its own values.\n")

    try:
        print(f"{jaxgemm.explain(jaxgemm.gemm, x, q, device='H100')}\n")
    except ImportError as error:  # planning needs the extension, which only Linux builds
        print(f"No plan to show: {error}\n")

    down = jax.random.normal(keys[3], (FEATURES, RANK), jnp.float32) / RANK
    adapters = down, jnp.zeros((RANK, FEATURES), jnp.float32)
    before = loss(adapters, q, x, target)
    after = loss(lora_step(adapters, q, x, target), q, x, target)
    print(f"One LoRA step on the frozen weights takes the loss from {before:.3f} to {after:.3f}.")


if __name__ == "__main__":
    main()

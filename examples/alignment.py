"""Odd sizes need no padding by hand. Run it anywhere: `python examples/alignment.py`."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm


def show_plan(title: str, m: int, n: int, k: int) -> None:
    a, b = (jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in [(m, k), (k, n)])
    print(f"{title}\n{jaxgemm.explain(jaxgemm.gemm, a, b, device='H100')}\n")


def check_a_misaligned_product() -> None:
    """Odd sizes, and a slice that starts 2 bytes into its buffer."""
    m, n, k = 101, 103, 105
    generator = np.random.default_rng(0)
    flat, b = generator.integers(-3, 4, 1 + m * k), generator.integers(-3, 4, (k, n))

    @jax.jit
    def product(flat: jax.Array, b: jax.Array) -> jax.Array:
        with jaxgemm.options(kernel="*"):  # XLA would get so small a product
            return jaxgemm.gemm(flat[1:].reshape(m, k), b, out_dtype=jnp.float32)

    result = product(jnp.asarray(flat, jnp.bfloat16), jnp.asarray(b, jnp.bfloat16))
    np.testing.assert_array_equal(result, flat[1:].reshape(m, k) @ b)
    print(f"{m}x{n}x{k} from a misaligned slice is exact on the {jax.default_backend().upper()}.")


if __name__ == "__main__":
    try:
        show_plan("Every row is a multiple of 16 bytes. M does not matter here:", 4095, 4096, 4096)
        show_plan("K = 4092 misaligns the rows of a, and only those:", 4096, 4096, 4092)
        show_plan("GPT-2's head misaligns b and the result:", 8192, 50257, 768)
        show_plan("The same weights against a few rows:", 16, 50257, 768)
    except ImportError as error:  # planning needs the extension, which only Linux builds
        print(f"No plans to show: {error}\n")
    check_a_misaligned_product()

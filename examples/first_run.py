"""Runs one product, checks it, and prints its kernel and speed."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm

CALLS = 50


def main() -> None:
    device = jax.devices()[0]
    on_gpu = device.platform == "gpu"
    size = 4096 if on_gpu else 512
    rng = np.random.default_rng(0)
    a, b = jax.device_put(list(rng.standard_normal((2, size, size), "f4").astype(jnp.bfloat16)))

    gemm = jax.jit(jaxgemm.gemm)
    result = np.asarray(gemm(a, b), np.float32)
    expected = np.asarray(a, np.float32) @ np.asarray(b, np.float32)
    error = np.abs(result - expected).max() / np.abs(expected).max()
    if not error <= float(jnp.finfo(jnp.bfloat16).eps):
        sys.exit(f"The product is wrong: its relative error is {error:.1e}.")

    start = time.perf_counter()
    for _ in range(CALLS):
        last = gemm(a, b)
    last.block_until_ready()
    seconds = (time.perf_counter() - start) / CALLS

    (entry,) = jaxgemm.explain(gemm, a, b)
    print("device  ", device.device_kind if on_gpu else "CPU: no GPU found, so XLA's own ops run")
    print("product ", f"{size} x {size} x {size}, bfloat16")
    print("kernel  ", entry.kernel)
    print("verified", f"against NumPy in float32, relative error {error:.1e}")
    print("speed   ", f"{seconds * 1e6:.0f} us, {2 * size**3 / seconds / 1e12:.3g} TFLOP/s")


if __name__ == "__main__":
    main()

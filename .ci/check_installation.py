"""Fails unless this interpreter has the given jax, and an installed jaxgemm with its extension."""

import sys
import sysconfig
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxgemm


def main(jax_version: str) -> None:
    if jax.__version__ != jax_version:
        sys.exit(f"error: the tests ran on jax {jax.__version__}, not on {jax_version}")
    if not Path(jaxgemm.__file__).is_relative_to(sysconfig.get_path("platlib")):
        sys.exit(f"error: jaxgemm was imported from {jaxgemm.__file__}, which is not installed")
    square = jax.ShapeDtypeStruct((4096, 4096), jnp.bfloat16)
    (entry,) = jaxgemm.explain(jaxgemm.gemm, square, square, device="H100")
    if not entry.kernel.startswith("sm90_wgmma_"):
        sys.exit(f"error: the installed package plans {entry.kernel}: {entry.reason}")
    print(f"The installed package works outside the checkout, on jax {jax_version}.")


if __name__ == "__main__":
    main(*sys.argv[1:])

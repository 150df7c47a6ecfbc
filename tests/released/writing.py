"""Wrote the files in 0.1.0/. To add another release's, run it with that release installed:

python -P tests/released/writing.py tests/released/VERSION
"""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from jaxgemm import QuantizedArray, quantize

PROFILE = "profile --m=8 --n=8 --k=8 --profiling-iterations=1 --append --output=report.csv"
RUNS = ["--tags=run:first", "--B=s4 --scale_block=channel --bias --tags=run:second"]


def arrays():
    """Between them, they have every code type and every part of a leaf's name."""
    rng = np.random.default_rng(0)
    w = jnp.asarray(rng.normal(size=(40, 4)), jnp.bfloat16)
    grouped = quantize(w[:32], jnp.uint4, block=(16, 1), symmetric=False)
    along_rows = quantize(w.T, jnp.uint8, block=(1, 8))

    def with_order(q, length):
        order = rng.permutation(length)
        return QuantizedArray(q.qvalue, q.scale, q.zero_point, block=q.block, order=order)

    return {
        "int8": quantize(w, jnp.int8, block=(None, 1)),
        "uint8": with_order(along_rows, 40),
        "int4": quantize(w, jnp.int4, block=(32, 1)),
        "uint4": with_order(grouped, 32),
        "e4m3": quantize(w, jnp.float8_e4m3fn, block=(32, None)),
        "e5m2": quantize(w.reshape(2, 20, 4), jnp.float8_e5m2, block=(None, None)).mT,
        "mxfp4": quantize(w[:32].T, jnp.float4_e2m1fn, block=(1, 32)),
    }


def write(folder):
    saved = arrays()
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "orbax", saved)
    (folder / "orbax/commit_success.txt").write_text("")  # it names this folder
    values = jax.device_get({name: q.astype("float32").dequantize() for name, q in saved.items()})
    np.savez_compressed(folder / "values.npz", **values)
    for flags in RUNS:
        command = [sys.executable, "-m", "jaxgemm", *f"{PROFILE} {flags}".split()]
        subprocess.run(command, cwd=folder, check=True)


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())

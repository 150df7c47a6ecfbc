"""Runs each schedule, remedy and reduction on small problems, for compute-sanitizer to watch.

    FLAGS="--error-exitcode 1 --report-api-errors no"
    compute-sanitizer --tool memcheck $FLAGS python tests/gpu/sanitize.py
    compute-sanitizer --tool racecheck $FLAGS python tests/gpu/sanitize.py

Every buffer is an allocation of its own exact size, so that a step past its end is reported.
"""

import os
import sys
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"
sys.path.append(str(Path(__file__).parents[1]))

import jax
import numpy as np
from support.einsum import Einsum
from support.kernel_table import representatives
from support.ways import distinct_ways

from jaxgemm._devices import HOPPER, first_gpu
from jaxgemm._extension import native

SPLITS = [1, 3, 10]
# Type, layout, (M, K, N), batch, type of c, type of the result, splits.
CASES = [
    ("bfloat16", "kn", (136, 584, 72), 1, "bfloat16", "bfloat16", SPLITS),
    ("float16", "mk", (67, 579, 37), 2, "float16", "float32", SPLITS),
    ("bfloat16", "kk", (3, 67, 131), 1, "float32", "bfloat16", [1]),
    # More tiles than SMs, so that a block takes a second one.
    ("float16", "mn", (8, 8, 8), 140, "float16", "float16", [1]),
]


def launch(problem, inputs, workspace_bytes=0, **request):
    """The kernel's name and its result. This way compiles nothing, which is slow under the tool."""
    on_host = {
        **inputs,
        "d": np.full(problem.shape("d"), np.nan, problem.out_dtype),
        "workspace": np.full(max(1, workspace_bytes), 0xFF, np.uint8),
    }
    buffers = jax.block_until_ready(jax.device_put(on_host))
    addresses = {role: buffer.unsafe_buffer_pointer() for role, buffer in buffers.items()}
    name = native().launch_for_test(
        **problem.operands(addresses),
        workspace=addresses["workspace"],
        workspace_bytes=workspace_bytes,
        **request,
    )
    return name, np.asarray(buffers["d"])


def main():
    gpu = first_gpu()
    if gpu is None or gpu.compute_capability != HOPPER:
        sys.exit("This needs a Hopper GPU, and JAX sees none.")
    rng = np.random.default_rng(0)
    outcomes = []
    for index, (dtype, layout, sizes, batch, c_dtype, out_dtype, splits) in enumerate(CASES):
        problem = Einsum.matrices(
            *sizes, layout, batch, dtype=dtype, c_dtype=c_dtype, out_dtype=out_dtype
        )
        exact = {x: rng.integers(-3, 4, problem.shape(x)).astype(np.float32) for x in "abc"}
        inputs = {role: values.astype(problem.dtype_of(role)) for role, values in exact.items()}
        expected = (np.einsum(problem.spec, exact["a"], exact["b"]) + exact["c"]).astype(out_dtype)
        names = representatives(dtype, layout)[:: -1 if index % 2 else 1]
        ways = distinct_ways(problem, names, splits)
        ways["reference",] = {"kernel": native().REFERENCE_KERNEL}
        for way, request in ways.items():
            name, result = launch(problem, inputs, **request)
            outcomes.append(name == request["kernel"] and np.array_equal(result, expected))
            print("ok   " if outcomes[-1] else "WRONG", sizes, name, way[-1], flush=True)
    print(f"{sum(outcomes)} passed, {outcomes.count(False)} failed")
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())

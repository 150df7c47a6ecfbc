"""Prints the host memory and time that loading takes, for each format. Linux only.

    PYTHONPATH=tests python -m checkpoints.measure_memory

The memory is the growth of the process's peak resident size, which counts mapped pages and JAX's
own copies. On a CPU device the result is in host memory too, and is subtracted.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
from checkpoints import large

import jaxgemm

K, N, LAYERS = 8192, 28672, 3


def resident(field):
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", status)[1])


def measure(folder, warm_up):
    jaxgemm.load_quantized(warm_up, dtype="float16")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resident("VmRSS"), time.perf_counter()
    loaded = jaxgemm.load_quantized(folder, dtype="float16")
    seconds = time.perf_counter() - start
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(loaded))
    on_host = size if jax.default_backend() == "cpu" else 0
    print(resident("VmHWM") - before - on_host, size / seconds)


def main():
    print(f"{LAYERS} layers of [{N}, {K}] onto {jax.default_backend()}")
    print(f"{'format':16}{'largest tensor':>16}{'peak beyond result':>20}{'speed':>12}")
    for format in large.FORMATS:
        with tempfile.TemporaryDirectory() as name:
            folder, warm_up = Path(name, "model"), Path(name, "warm_up")
            largest = large.save(folder, format, K, N, LAYERS)
            large.save(warm_up, format, 128, 128, 1)
            command = [sys.executable, "-m", __spec__.name, folder, warm_up]
            peak, speed = map(float, subprocess.check_output(command).split())
        print(f"{format:16}{largest / 1e6:13.0f} MB{peak / largest:19.2f}x{speed / 1e6:7.0f} MB/s")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*sys.argv[1:])
    else:
        main()

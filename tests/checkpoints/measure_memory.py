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


def measure(folder, warm_up, layout):
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.make_mesh((jax.device_count(),), ("x",))
    shardings = None if layout == "whole" else jax.NamedSharding(mesh, jax.P(None, "x"))
    jaxgemm.load_quantized(warm_up, dtype="float16", shardings=shardings)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resident("VmRSS"), time.process_time()
    loaded = jaxgemm.load_quantized(folder, dtype="float16", shardings=shardings)
    seconds = time.process_time() - start
    leaves = jax.tree.leaves(loaded)
    size = sum(shard.data.nbytes for leaf in leaves for shard in leaf.addressable_shards)
    on_host = size if jax.default_backend() == "cpu" else 0
    print(resident("VmHWM") - before - on_host, size / seconds)


def in_a_fresh_process(*arguments):
    output = subprocess.check_output([sys.executable, "-m", __spec__.name, *arguments])
    return map(float, output.split())


def main():
    print(f"{LAYERS} layers of [{N}, {K}]. Peaks are in units of the largest tensor.")
    print(
        f"{'format':16}{'largest, MB':>12}{'peak':>7}{'peak, sharded':>15}{'MB a CPU second':>17}"
    )
    for format in large.FORMATS:
        with tempfile.TemporaryDirectory() as name:
            folder, warm_up = Path(name, "model"), Path(name, "warm_up")
            largest = large.save(folder, format, K, N, LAYERS)
            large.save(warm_up, format, 512, 512, 1)
            peak, speed = in_a_fresh_process(folder, warm_up, "whole")
            sharded_peak, _ = in_a_fresh_process(folder, warm_up, "sharded")
        peaks = f"{peak / largest:7.2f}{sharded_peak / largest:15.2f}"
        print(f"{format:16}{largest / 1e6:12.0f}{peaks}{speed / 1e6:17.0f}")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*sys.argv[1:])
    else:
        main()

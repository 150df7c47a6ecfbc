"""Accelerated models across two `jax.distributed` processes on this machine, joined by gloo."""

import contextlib
import os
import pathlib
import socket
import subprocess
import sys
import time

import jaxgemm

HERE = pathlib.Path(__file__).parent
PROCESSES = 2
TIMEOUT_SECONDS = 600


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return "{}:{}".format(*probe.getsockname())


def environment():
    """Without proxies, which gRPC would send even a local connection through."""
    kept = {name: x for name, x in os.environ.items() if not name.lower().endswith("_proxy")}
    folders = HERE.parents[1], pathlib.Path(jaxgemm.__file__).parents[1]
    return kept | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(map(str, folders))}


def wait_for_all_or_a_failure(processes):
    """A process whose peer has failed would wait for minutes."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        codes = [process.poll() for process in processes]
        if any(codes) or None not in codes:
            break
        time.sleep(0.1)
    return codes


def test_training_and_quantized_inference_match_their_plain_selves(native, tmp_path):
    command = [sys.executable, HERE / "one_process.py", free_address(), str(PROCESSES)]
    logs = [tmp_path / f"{index}.log" for index in range(PROCESSES)]
    with contextlib.ExitStack() as stack:
        processes = []
        for index, log in enumerate(logs):
            output = stack.enter_context(log.open("w"))
            process = subprocess.Popen(
                [*command, str(index)], env=environment(), stdout=output, stderr=output
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        codes = wait_for_all_or_a_failure(processes)
    outputs = [log.read_text() for log in logs]
    assert codes == [0] * PROCESSES, "\n".join(outputs)
    for output in outputs:
        assert "mixed-constrained-unrolled all-gather all-reduce" in output
        assert "fsdp-explicit-unrolled all-gather" in output
        assert "tensor-auto-unrolled all-reduce" in output

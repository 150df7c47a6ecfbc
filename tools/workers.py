"""Processes that share one GPU. Python lowers one program at a time, so several do it sooner.

A fault or a hang of a kernel also ends only its own process. Nothing of jaxgemm is imported here,
since a worker may run another build.
"""

import contextlib
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

_USED_MEMORY = 0.8  # of the GPU's; the rest is for each process's CUDA context
_LEAST_MIB = 8 << 10


class WorkerError(RuntimeError):
    """The worker raised, ended or took too long, and has been stopped."""


def affordable(cores_each: int, gpu_memory: str) -> int:
    """How many workers this machine has room for. `gpu_memory` is as nvidia-smi gives it."""
    mebibytes = gpu_memory.removesuffix(" MiB")
    by_memory = int(mebibytes) // _LEAST_MIB if mebibytes.isdigit() else 1
    return max(1, min(by_memory, len(os.sched_getaffinity(0)) // cores_each))


class Worker:
    """A process that holds `server()`, whose methods are called by name. It is one of `among`."""

    def __init__(self, server: Callable[[], object], among: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, far_end = context.Pipe()
        arguments = far_end, server, _USED_MEMORY / among
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        far_end.close()

    def call(self, method: str, *arguments: Any, timeout: float) -> Any:
        self.send(method, *arguments)
        return self.receive(timeout)

    def send(self, method: str, *arguments: Any) -> None:
        with contextlib.suppress(OSError):  # `receive` will say why
            self._connection.send((method, arguments))

    def receive(self, timeout: float) -> Any:
        """The answer to the oldest call that has had none."""
        try:
            if self._connection.poll(max(timeout, 0)):
                answer, failure = self._connection.recv()
            else:
                answer, failure = None, f"no answer in {max(timeout, 0):.0f} s"
        except (EOFError, OSError):
            answer, failure = None, "the process ended"
        if failure:
            self.stop()
            raise WorkerError(failure)
        return answer

    def stop(self) -> None:
        """Returns once the process has left the GPU."""
        self._process.kill()
        self._process.join()


def _serve(connection: Connection, make_server: Callable[[], object], memory: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.pop("XLA_PYTHON_CLIENT_MEM_FRACTION", None)  # JAX refuses both spellings at once
    os.environ["XLA_CLIENT_MEM_FRACTION"] = f"{memory:.4f}"
    try:
        server = make_server()
        while True:
            method, arguments = connection.recv()
            connection.send((getattr(server, method)(*arguments), ""))
    except Exception as error:
        where = "".join(traceback.format_tb(error.__traceback__, limit=-3))
        with contextlib.suppress(OSError):
            connection.send((None, f"{type(error).__name__}: {error}\n{where}".strip()))
    os._exit(1)  # XLA's threads do not survive Python's own shutdown

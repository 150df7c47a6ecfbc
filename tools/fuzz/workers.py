"""Runs cases in processes of their own, so that a crash or a hang costs only one case."""

import concurrent.futures
import contextlib
import itertools
import multiprocessing
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

import jax

from jaxgemm._base.options import cpu_test_handlers
from tools.fuzz.cases import Limits, Outcome
from tools.fuzz.families import family_of, run_case


class Schedule:
    """Gives each family the same time, since an einsum takes as long as fifty direct calls."""

    def __init__(self, forms: Sequence[str], seeds: range, seconds: float) -> None:
        def cases(family: str) -> Iterator[tuple[str, int]]:
            return ((x, seed) for seed in seeds for x in forms if family_of(x) == family)

        self._waiting = {family: cases(family) for family in map(family_of, forms)}
        self._spent = dict.fromkeys(self._waiting, 0.0)
        self._running: dict[tuple[str, int], float] = {}  # since when
        self._deadline, self._lock = time.monotonic() + seconds, threading.Lock()

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._deadline

    def take(self) -> tuple[str, int] | None:
        with self._lock:
            now = time.monotonic()
            spent = dict(self._spent)
            for (form, _), start in self._running.items():
                spent[family_of(form)] += now - start
            in_turn = (self._waiting[x] for x in sorted(spent, key=spent.__getitem__))
            if not self.is_open or not (case := next(itertools.chain(*in_turn), None)):
                return None
            self._running[case] = now
            return case

    def finish(self, form: str, seed: int) -> None:
        with self._lock:
            self._spent[family_of(form)] += time.monotonic() - self._running.pop((form, seed))

    def stop(self) -> None:
        self._deadline = 0


def _serve(connection: Connection, limits: Limits) -> None:
    has_gpu = jax.default_backend() == "gpu"
    with contextlib.nullcontext() if has_gpu else cpu_test_handlers():
        connection.send("ready")
        with contextlib.suppress(EOFError, KeyboardInterrupt):
            while True:
                form, seed = connection.recv()
                connection.send(run_case(form, seed, limits))


def _outcomes_of_one_process(
    schedule: Schedule, limits: Limits, timeout: float
) -> Iterator[Outcome]:
    """Until the cases run out or one spoils the process."""
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, limits), daemon=True)
    process.start()
    theirs.close()
    try:
        ours.recv()
        while case := schedule.take():
            outcome = Outcome(*case, fault=f"no answer in {timeout:g} s", spoils_process=True)
            try:
                ours.send(case)
                outcome = ours.recv() if ours.poll(timeout) else outcome
            except (EOFError, ConnectionError):
                process.join()
                outcome.fault = f"the process ended with status {process.exitcode}"
            schedule.finish(*case)
            yield outcome
            if outcome.spoils_process:
                return
        schedule.stop()
    finally:
        process.kill()
        process.join()


def run_all(
    schedule: Schedule, limits: Limits, processes: int, timeout: float
) -> Iterator[Outcome]:
    """Outcomes as they come."""
    outcomes: queue.SimpleQueue[Outcome | None] = queue.SimpleQueue()

    def supervise() -> None:
        try:
            while schedule.is_open:
                for outcome in _outcomes_of_one_process(schedule, limits, timeout):
                    outcomes.put(outcome)
        finally:
            outcomes.put(None)

    with concurrent.futures.ThreadPoolExecutor(processes) as pool:
        supervisors = [pool.submit(supervise) for _ in range(processes)]
        try:
            for _ in supervisors:
                yield from iter(outcomes.get, None)
        finally:
            schedule.stop()
        for each in supervisors:
            each.result()  # raises if a process could not start

"""Launches kernels on buffers at chosen addresses, between NaNs, and says which are wrong."""

import contextlib
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._base.extension import native

GUARD_BYTES = 4096
WORD = np.dtype(np.uint16)
BYTES_AT_ONCE = 16 << 20  # A transfer waits its turn on a shared GPU, so small ones go together.


class Outcome(NamedTuple):
    kernel: str
    results: list  # `d`, then what is saved
    workspace: np.ndarray


@contextlib.contextmanager
def noting(note):
    """Adds it to any error."""
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


def launch_at(problem, addresses, workspace_bytes, **request):
    """Runs it on the buffers at `addresses`, and names the kernel."""
    operands = problem.operands(addresses)
    if "window" in operands:
        return native().launch_conv_for_test(**operands, **request)
    return native().launch_for_test(
        **operands, workspace=addresses["workspace"], workspace_bytes=workspace_bytes, **request
    )


def _nan_words(index, size_bytes):
    """NaN as f16, bf16 and f32. Each buffer has its own, so that a stray copy of one shows."""
    length = (2 + math.ceil(size_bytes / GUARD_BYTES)) * GUARD_BYTES // WORD.itemsize
    return np.full(length, 0xFFFF - index, WORD)


class _Arena:
    """Every buffer of one launch, in one allocation."""

    def __init__(self, problem, inputs, offsets, saved, request):
        self._problem, self._request, self._results = problem, request, ("d", *saved)
        result_bytes = math.prod(problem.shape("d")) * jnp.dtype(problem.out_dtype).itemsize
        sizes = {role: values.nbytes for role, values in inputs.items()}
        sizes |= dict.fromkeys(self._results, result_bytes)
        sizes |= {"workspace": request["workspace_bytes"]}
        sections, self._spans = [], {}
        for index, (role, size) in enumerate(sizes.items()):
            start = sum(x.nbytes for x in sections) + GUARD_BYTES + offsets.get(role, 0)
            self._spans[role] = slice(start, start + size)
            sections.append(_nan_words(index, size))
        self.before = np.concatenate(sections).view(np.uint8)
        for role, values in inputs.items():
            self.before[self._spans[role]] = values.reshape(-1).view(np.uint8)

    def launch(self, on_device):
        base = on_device.unsafe_buffer_pointer()
        assert base % 16 == 0
        addresses = {role: base + span.start for role, span in self._spans.items()}
        with noting(f"launching {self._request}"):
            return launch_at(self._problem, addresses, **self._request)

    def outcome(self, name, after):
        before, spans, problem = self.before, self._spans, self._problem
        for role in (*self._results, "workspace"):
            before[spans[role]] = after[spans[role]]
        assert np.array_equal(before, after), (
            f"{name} wrote to bytes {np.flatnonzero(before != after)[:8]}; "
            f"the buffers are at {spans}"
        )
        dtype, shape = jnp.dtype(problem.out_dtype), problem.shape("d")
        results = [after[spans[role]].copy().view(dtype).reshape(shape) for role in self._results]
        return Outcome(name, results, after[spans["workspace"]])


def launch_each_guarded(problem, inputs, offsets, requests, saved=()):
    """Yields each request's `Outcome`, with each buffer `offsets[role]` bytes past alignment.

    A request without `workspace_bytes` gets what its plan needs. All results and the workspace
    start as NaN. Fails if anything outside them changes.
    """

    def arena(request):
        if "workspace_bytes" not in request:
            plan = problem.plan(offsets, **request)
            assert plan.kernel, f"{plan.reason}, in {problem}"
            request = {**request, "workspace_bytes": plan.workspace_bytes}
        return _Arena(problem, inputs, offsets or {}, saved, request)

    arenas = map(arena, requests)
    for first in arenas:
        batch = [first, *itertools.islice(arenas, BYTES_AT_ONCE // first.before.nbytes)]
        on_device = jax.block_until_ready(jax.device_put([x.before.copy() for x in batch]))
        names = list(map(_Arena.launch, batch, on_device))
        # Their first reading, since JAX keeps the host copy.
        yield from map(_Arena.outcome, batch, names, jax.device_get(on_device))


def launch_guarded(problem, inputs, offsets, *, saved=(), **request):
    """The kernel's name and `a . b + c`, then the results with the roles `saved`."""
    (outcome,) = launch_each_guarded(problem, inputs, offsets, [request], saved)
    return outcome.kernel, *outcome.results


class CheckedValues:
    """A subclass has a `problem`, its input `buffers`, and `fault(kernel, result)`."""

    def launch(self, requests, offsets=None):
        """Yields the kernel's name and its result for each name or request, between guard bands."""
        requests = [{"kernel": x} if isinstance(x, str) else x for x in requests]
        assert requests
        outcomes = launch_each_guarded(self.problem, self.buffers, offsets, requests)
        for request, outcome in zip(requests, outcomes, strict=True):
            assert outcome.kernel == request.get("kernel", outcome.kernel).partition("@")[0]
            yield outcome.kernel, outcome.results[0]

    def faults(self, names=None, offsets=None):
        """A line for each of these kernels that is wrong. By default one of each kind runs."""
        names, case = names or self.problem.of_each_kind(offsets), f"{self.problem} at {offsets}"
        with noting(case):
            faults = [self.fault(*outcome) for outcome in self.launch(names, offsets)]
        faults = [f"  {fault}" for fault in faults if fault]
        return [f"{len(faults)} of {len(names)} kernels fail {case}:", *faults] if faults else []


def describe_fault(kernel, got, expected, is_wrong):
    """None if nothing is wrong."""
    if not is_wrong.any():
        return None
    first = tuple(np.argwhere(is_wrong)[0].tolist())
    return (
        f"{kernel} has {is_wrong.sum()} wrong, at {_runs_by_axis(is_wrong)}; "
        f"{first} is {got[first]}, not {expected[first]}"
    )


def _runs_by_axis(mask):
    """Such as "[3:7 64:65, 0:48]": the first few runs of indices at which any is set."""
    described = []
    for axis in range(mask.ndim):
        along = np.moveaxis(mask, axis, 0).reshape(mask.shape[axis], -1).any(1)
        runs = np.flatnonzero(np.diff(along, prepend=False, append=False)).reshape(-1, 2)
        described.append(" ".join(f"{a}:{b}" for a, b in runs[:4]) + " ..." * (len(runs) > 4))
    return f"[{', '.join(described)}]"


def assert_no_faults(*reports):
    """One failure tells of every kernel and case, since the next run may be far off."""
    lines = [line for report in reports for line in report]
    if lines:
        raise AssertionError("\n".join(lines))

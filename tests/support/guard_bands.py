"""Launches a kernel on buffers at chosen addresses, with NaN on both sides of each."""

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

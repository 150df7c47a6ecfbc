"""Launches a kernel on buffers at chosen addresses, with NaN on both sides of each."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxgemm._extension import native

GUARD_BYTES = 4096
WORD = np.dtype(np.uint16)


def _nan_words(index, size_bytes):
    """NaN as f16, bf16 and f32. Each buffer has its own, so that a stray copy of one shows."""
    length = (2 + math.ceil(size_bytes / GUARD_BYTES)) * GUARD_BYTES // WORD.itemsize
    return np.full(length, 0xFFFF - index, WORD)


def launch_guarded(problem, inputs, offsets, *, workspace_bytes, saved=(), **request):
    """The kernel's name and `a . b + c`, with each buffer `offsets[role]` bytes past alignment.

    The results with the roles `saved` follow. All results and the workspace start as NaN. Fails if
    anything outside them changes.
    """
    out_dtype = jnp.dtype(problem.out_dtype)
    sizes = {role: values.nbytes for role, values in inputs.items()}
    results = ("d", *saved)
    sizes |= dict.fromkeys(results, math.prod(problem.shape("d")) * out_dtype.itemsize)
    sizes |= {"workspace": workspace_bytes}
    sections, spans = [], {}
    for index, (role, size) in enumerate(sizes.items()):
        start = sum(section.nbytes for section in sections) + GUARD_BYTES + offsets.get(role, 0)
        spans[role] = slice(start, start + size)
        sections.append(_nan_words(index, size))
    before = np.concatenate(sections).view(np.uint8)
    for role, values in inputs.items():
        before[spans[role]] = values.reshape(-1).view(np.uint8)

    arena = jax.device_put(before.copy()).block_until_ready()
    base = arena.unsafe_buffer_pointer()
    assert base % 16 == 0
    addresses = {role: base + span.start for role, span in spans.items()}
    name = native().launch_for_test(
        **problem.operands(addresses),
        workspace=addresses["workspace"],
        workspace_bytes=workspace_bytes,
        **request,
    )
    after = np.asarray(arena)  # its first reading, since JAX keeps the host copy

    for role in (*results, "workspace"):
        before[spans[role]] = after[spans[role]]
    assert np.array_equal(before, after), (
        f"{name} wrote to bytes {np.flatnonzero(before != after)[:8]}; the buffers are at {spans}"
    )
    shape = problem.shape("d")
    return name, *(after[spans[role]].copy().view(out_dtype).reshape(shape) for role in results)

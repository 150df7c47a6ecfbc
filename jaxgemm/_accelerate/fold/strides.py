"""Follows an array's elements back through reshapes, transposes, broadcasts and casts."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxgemm._accelerate.fold import views
from jaxgemm._accelerate.graph import Atom, Graph, Step
from jaxgemm._base import dtypes
from jaxgemm._product.product import Shape


class Run(NamedTuple):
    size: int
    stride: int  # in the source's elements; 0 repeats one


@dataclasses.dataclass(frozen=True)
class Strided:
    """A value whose elements, in row-major order, are those of `atom` at these strides.

    It has no shape, so a reshape changes nothing.
    """

    atom: Atom
    runs: tuple[Run, ...]  # outermost first, and as few as can be
    casts: tuple[np.dtype, ...] = ()  # that the elements go through

    @classmethod
    def of(cls, atom: Atom) -> Strided:
        return cls(atom, _joined([Run(atom.aval.size, 1)]))

    @property
    def dtype(self) -> np.dtype:
        return (self.atom.aval.dtype, *self.casts)[-1]

    def by_axis(self, shape: Shape) -> list[list[Run]] | None:
        """The runs of each axis of that shape, or None if an axis ends within a run's element."""
        pending, axes = list(self.runs), []
        for size in shape:
            own = []
            while size > 1:
                run = pending.pop(0)
                if size % run.size and run.size % size:
                    return None
                if (rest := run.size // size) > 1:
                    pending.insert(0, Run(rest, run.stride))
                    run = Run(size, run.stride * rest)
                own.append(run)
                size //= run.size
            axes.append(own)
        return axes

    def broadcast(self, old: Shape, new: Shape, places: Sequence[int]) -> Strided | None:
        """With the axes of `old` at these places of `new`, which may also transpose them."""
        if (axes := self.by_axis(old)) is None:
            return None
        kept = dict(zip(places, axes, strict=True))
        runs = (kept.get(axis) or [Run(size, 0)] for axis, size in enumerate(new))
        return dataclasses.replace(self, runs=_joined(itertools.chain(*runs)))

    def moved(self, step: Step) -> Strided | None:
        """After a step that `moves`."""
        old, new = step.inputs[0].aval.shape, step.outputs[0].aval.shape
        if step.name == "transpose":
            return self.broadcast(old, new, np.argsort(step.params["permutation"]).tolist())
        if step.name == "broadcast_in_dim":
            return self.broadcast(old, new, step.params["broadcast_dimensions"])
        return self


def _joined(runs: Iterable[Run]) -> tuple[Run, ...]:
    joined: list[Run] = []
    for run in (run for run in runs if run.size != 1):
        if joined and joined[-1].stride == run.size * run.stride:
            run = Run(joined.pop().size * run.size, run.stride)
        joined.append(run)
    return tuple(joined)


def has_strides(atom: Atom) -> bool:
    return all(isinstance(size, int) and size > 0 for size in atom.aval.shape)


def moves(graph: Graph, step: Step) -> bool:
    """Whether it only rearranges or repeats its input's elements."""
    if step.name == "reshape":
        return step.params["dimensions"] is None
    is_view = step.name in ("squeeze", "transpose", "broadcast_in_dim", "copy")
    return is_view or views.is_lone_pvary(graph, step)


def source_of(graph: Graph, atom: Atom, types: Collection[np.dtype]) -> Strided:
    """From as far back as needs no pass of its own. Exact casts of these `types` are skipped."""
    steps = list(
        itertools.takewhile(lambda x: moves(graph, x) or _casts_numbers(x), graph.lineage(atom))
    )
    source = Strided.of(steps[-1].inputs[0] if steps else atom)
    for step in reversed(steps):
        (output,), later = step.outputs, None
        if not views.is_cast(step):
            later = source.moved(step)
        elif source.dtype in types and _holds(output.aval.dtype, source.dtype):
            later = source
        elif source.atom.aval.size < output.aval.size and dtypes.is_wide_float(output.aval.dtype):
            later = dataclasses.replace(source, casts=(*source.casts, output.aval.dtype))
        source = later or Strided.of(output)
    return source


def of_operand(graph: Graph, step: Step, index: int, types: Collection[np.dtype]) -> Strided | None:
    """`source_of` an elementwise step's input, which that broadcasts."""
    atom, shape = step.inputs[index], step.outputs[0].aval.shape
    source = source_of(graph, atom, types)
    return source.broadcast(atom.aval.shape, shape, range(atom.aval.ndim))


def _casts_numbers(step: Step) -> bool:
    own = step.inputs[0].aval.dtype
    return views.is_cast(step) and (dtypes.is_integer(own) or dtypes.is_inexact(own))


def _holds(wide: np.dtype, narrow: np.dtype) -> bool:
    if dtypes.is_integer(wide) and dtypes.is_integer(narrow):
        outer, inner = jnp.iinfo(wide), jnp.iinfo(narrow)
        return outer.min <= inner.min and inner.max <= outer.max
    return views.holds(wide, narrow)

"""Finds the values that a program decodes: codes that it casts, offsets and scales."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Var

from jaxgemm._accelerate.fold import strides, views
from jaxgemm._accelerate.fold.strides import Strided
from jaxgemm._accelerate.graph import Graph, Step, variables
from jaxgemm._base import dtypes

MOST_SCALES = 3  # such as a group's, the tensor's and a constant
_ZEROS = (*dtypes.KERNEL_ZEROS, dtypes.INT4, dtypes.UINT4)


@dataclasses.dataclass(frozen=True)
class Decoding:
    """`(codes - zero)`, times each of the `scales` and over each of the `divisors`."""

    codes: Strided
    zero: Strided | None = None
    scales: tuple[Strided, ...] = ()
    divisors: tuple[Strided, ...] = ()
    rounded_to: np.dtype | None = None  # by a cast of the scaled values

    @property
    def factors(self) -> tuple[Strided, ...]:
        return (*self.scales, *self.divisors)

    def mapped(self, change: Callable[[Strided], Strided | None]) -> Decoding | None:
        """None if any part gives that."""
        codes, zero = change(self.codes), self.zero and change(self.zero)
        scales, divisors = (
            tuple(filter(None, map(change, x))) for x in (self.scales, self.divisors)
        )
        if not codes or bool(zero) != bool(self.zero) or len(scales + divisors) < len(self.factors):
            return None
        return Decoding(codes, zero, scales, divisors, self.rounded_to)


def decodings(graph: Graph) -> dict[Var, Decoding]:
    """Of each value that has codes and a scale."""
    finder = _Finder(graph)
    for step in graph.steps:
        if step.fusion is None and (decoding := finder.after(step)):
            finder.found[step.outputs[0]] = decoding
    return {var: decoding for var, decoding in finder.found.items() if decoding.factors}


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.found: dict[Var, Decoding] = {}

    def after(self, step: Step) -> Decoding | None:
        if step.name in ("mul", "div"):
            return self._scaled(step, 0) or (self._scaled(step, 1) if step.name == "mul" else None)
        if step.name == "sub":
            return self._offset(step)
        if views.is_cast(step):
            return self._cast(step)
        if strides.moves(self.graph, step) and (known := self._known(step, 0)):
            return known.mapped(lambda part: part.moved(step))
        return None

    def _known(self, step: Step, index: int) -> Decoding | None:
        """That of an input which the step does not broadcast."""
        atom = step.inputs[index]
        known = self.found.get(atom) if isinstance(atom, Var) else None
        is_whole = known and strides.has_strides(step.outputs[0])
        return known if is_whole and atom.aval.size == step.outputs[0].aval.size else None

    def _known_or_codes(self, step: Step) -> Decoding | None:
        atom, known = step.inputs[0], self._known(step, 0)
        if known or atom.aval.dtype not in dtypes.CODE_TYPES or not variables([atom]):
            return known
        if atom.aval.shape != step.outputs[0].aval.shape or not strides.has_strides(atom):
            return None
        codes = strides.source_of(self.graph, atom, dtypes.CODE_TYPES)
        return Decoding(Strided.of(atom) if codes.casts else codes)

    def _cast(self, step: Step) -> Decoding | None:
        if (known := self._known_or_codes(step)) is None:
            return None
        old, new = step.inputs[0].aval.dtype, step.outputs[0].aval.dtype
        if dtypes.is_integer(new):
            return known if dtypes.is_integer(old) and _fits(known, new) else None
        if new not in dtypes.KERNEL_RESULTS:
            return None
        rounds = known.factors and not views.holds(new, old)
        if rounds and known.rounded_to:
            return None
        return dataclasses.replace(known, rounded_to=new) if rounds else known

    def _offset(self, step: Step) -> Decoding | None:
        known, dtype = self._known_or_codes(step), step.outputs[0].aval.dtype
        if known is None or known.zero or known.factors:
            return None
        if (zero := strides.of_operand(self.graph, step, 1, _ZEROS)) is None:
            return None
        known = dataclasses.replace(known, zero=zero)
        is_exact = _fits(known, dtype) if dtypes.is_integer(dtype) else dtypes.is_wide_float(dtype)
        return known if is_exact else None

    def _scaled(self, step: Step, index: int) -> Decoding | None:
        known = self._known(step, index)
        if known is None or len(known.factors) == MOST_SCALES:
            return None
        if step.outputs[0].aval.dtype not in dtypes.KERNEL_RESULTS:
            return None
        factor = strides.of_operand(self.graph, step, 1 - index, dtypes.KERNEL_RESULTS)
        if factor is None or factor.atom.aval.size >= known.codes.atom.aval.size:
            return None  # a mask, or the codes that this input scales
        if step.name == "div":
            return dataclasses.replace(known, divisors=(*known.divisors, factor))
        return dataclasses.replace(known, scales=(*known.scales, factor))


def _fits(decoding: Decoding, dtype: np.dtype) -> bool:
    """Whether an integer type holds every code less its zero point, so that nothing wraps."""
    if dtype == dtypes.INT32:
        return True
    low, high = _span(decoding.codes)
    least, most = _span(decoding.zero) if decoding.zero else (0, 0)
    return jnp.iinfo(dtype).min <= low - most and high - least <= jnp.iinfo(dtype).max


def _span(part: Strided) -> tuple[int, int]:
    if isinstance(part.atom, Literal) and not part.casts:
        return (int(part.atom.val),) * 2
    return int(jnp.iinfo(part.dtype).min), int(jnp.iinfo(part.dtype).max)

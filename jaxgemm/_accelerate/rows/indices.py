"""Finds the integer arrays that hold each of 0, 1, 2, ... equally often, as an argsort does.

What a program computes elementwise from a permutation, NumPy computes from `arange`. So it does not
matter how `//`, a clip or the wrapping of negative indices is spelled.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Var

from jaxgemm._accelerate.graph import Atom, Graph, Step
from jaxgemm._base import compat

CALLS = ("jit", "remat2", "scan")  # that facts enter and leave
MOVES = ("gather", "scatter", "scatter-add")
_LONGEST = 2**24  # of the runs that are followed
_KEEP_ORDER = ("copy", "name", "pvary", "reshape", "squeeze", "stop_gradient")
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "and": np.bitwise_and,
    "convert_element_type": lambda x: x,
    "div": lambda x, y: (x - np.fmod(x, y)) // y,  # towards zero
    "eq": np.equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "ne": np.not_equal,
    "rem": np.fmod,
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
    "sign": np.sign,
    "sub": np.subtract,
}


class Even(NamedTuple):
    """In row-major order, each run has every number below `bound` just `repeats` times."""

    bound: int
    repeats: int = 1
    is_ascending: bool = False

    @property
    def run(self) -> int:
        return self.bound * self.repeats


Fact = Even | int  # or the one value of all its elements
Known = frozenset[tuple[Var, Fact]]  # of the inputs of a nested jaxpr


class _Table:
    """Hashed by identity: the layers of a model share their tables."""

    def __init__(self, values: Any) -> None:
        self.values = values = np.asarray(values)
        self.even: Even | None = None
        if values.ndim and values.dtype != bool and 0 <= values.min() <= values.max() < len(values):
            counts = np.bincount(values.astype(np.intp))
            if (counts == counts[0]).all():
                self.even = Even(len(counts), int(counts[0]), (values[:-1] <= values[1:]).all())


class _Value(NamedTuple):
    """`table[p]`, for a permutation `p` that all values with this root share."""

    table: _Table
    root: Var | None = None  # None for a constant


class Move(NamedTuple):
    """A gather or a scatter of whole rows, by an index that names all of them equally often."""

    shape: tuple[int, ...]  # of the index: any batch axes, and then one run
    repeats: int


@dataclasses.dataclass
class _Memo:
    tables: dict[Any, _Table] = dataclasses.field(default_factory=dict)
    results: dict[tuple[Any, Known], list[Fact | None]] = dataclasses.field(default_factory=dict)


class Indices:
    def __init__(self, graph: Graph, known: Known, memo: _Memo | None = None) -> None:
        self._memo = memo or _Memo()
        self._values: dict[Var, _Value] = {}
        self._roots: dict[Var, Even] = {}
        self.inverses: dict[Var, Var] = {}  # of permutations, where the program has both
        for var, fact in known:
            self._learn(var, fact)
        for step in graph.steps:
            if step.fusion is None and any(map(_is_index, step.outputs)):
                self._follow(step)

    def fact(self, atom: Atom) -> Fact | None:
        if (value := self._value(atom)) is None:
            return None
        if value.root is None:
            return int(value.table.values)
        even = value.table.even
        is_ascending = even and even.is_ascending and self._roots[value.root].is_ascending
        return even and even._replace(is_ascending=bool(is_ascending))

    def permutation(self, atom: Atom) -> Var | None:
        """The one of which it is a quotient, but for its shape and its type."""
        value = self._value(atom)
        if value is None or value.root is None or self._roots[value.root].repeats != 1:
            return None
        return value.root if value.table.even and value.table.even.is_ascending else None

    def move(self, step: Step) -> Move | None:
        if step.name not in MOVES:
            return None
        whole, index = (x.aval.shape for x in step.inputs[:2])
        rows = (step.outputs[0] if step.name == "gather" else step.inputs[2]).aval.shape
        even, axis = self.fact(step.inputs[1]), len(index) - 2
        if not isinstance(even, Even) or index[-2:] != (even.run, 1):
            return None
        # Either kind lists the window, the indexed axis twice, and the batch axes of both sides.
        batch = tuple(range(axis))
        numbers = tuple(range(axis + 1, len(whole))), (axis,), (axis,), batch, batch
        is_of_rows = (
            tuple(map(tuple, step.params["dimension_numbers"])) == numbers
            and whole[axis] == even.bound
            and rows[axis + 1 :] == whole[axis + 1 :]
        )
        if step.name == "scatter" and (even.repeats > 1 or step.params["update_jaxpr"] is not None):
            return None  # either update might stay, or it is `.at[].apply`
        return Move(index[:-1], even.repeats) if is_of_rows else None

    def told_to(self, step: Step) -> Known:
        """What holds for the inputs of the jaxpr that it runs."""
        facts = ((var, self.fact(atom)) for var, atom in _arguments(step))
        return frozenset((var, fact) for var, fact in facts if fact is not None)

    def _value(self, atom: Atom) -> _Value | None:
        if isinstance(atom, Var):
            return self._values.get(atom)
        return (
            self._constant(atom, int(atom.val)) if _is_index(atom) and not atom.aval.ndim else None
        )

    def _constant(self, atom: Atom, number: int) -> _Value:
        dtype = atom.aval.dtype
        return _Value(self._table((number, dtype), lambda: np.asarray(number, dtype)))

    def _table(self, key: Any, values: Callable[[], Any]) -> _Table:
        if key not in self._memo.tables:
            with np.errstate(all="ignore"):
                self._memo.tables[key] = _Table(values())
        return self._memo.tables[key]

    def _learn(self, var: Atom, fact: Fact | None) -> None:
        if fact is None or not _is_index(var):
            return
        if not isinstance(fact, Even):
            self._values[var] = self._constant(var, fact)
        elif fact.run <= _LONGEST and var.aval.size % fact.run == 0:
            dtype = var.aval.dtype
            table = self._table(
                (*fact[:2], dtype), lambda: np.arange(fact.bound).astype(dtype).repeat(fact.repeats)
            )
            if table.even == fact._replace(is_ascending=True):  # unless its type is too short
                self._values[var], self._roots[var] = _Value(table, var), fact

    def _follow(self, step: Step) -> None:
        result, name = step.outputs[0], step.name
        if name == "iota":
            *_, last = shape = result.aval.shape
            if step.params["dimension"] == len(shape) - 1:
                self._learn(result, Even(last, is_ascending=True))
        elif name in _ELEMENTWISE:
            self._follow_elementwise(step)
        elif name in _KEEP_ORDER or name == "broadcast_in_dim":
            self._follow_view(step)
        elif name == "sort" and step.params["dimension"] == result.aval.ndim - 1:
            for source, output in zip(step.inputs, step.outputs, strict=True):
                self._shuffle(source, output, result.aval.shape[-1])
            if len(step.inputs) == 2:
                self._pair(step.inputs[0], step.inputs[1], step.outputs[1])
        elif (move := self.move(step)) and move == Move(result.aval.shape, 1):
            if name != "scatter-add":
                self._shuffle(step.inputs[0 if name == "gather" else 2], result, move.shape[-1])
            if name == "scatter":
                self._pair(step.inputs[1], step.inputs[2], result)
        elif name in CALLS:
            self._follow_call(step)

    def _follow_elementwise(self, step: Step) -> None:
        values = [x for x in map(self._value, step.inputs) if x is not None]
        roots = {x.root for x in values} - {None}
        if len(values) < len(step.inputs) or len(roots) > 1:
            return
        shapes = {x.aval.shape for x, own in zip(step.inputs, values, strict=True) if own.root}
        if shapes - {step.outputs[0].aval.shape}:
            return  # it is broadcast
        tables, dtype = [x.table for x in values], step.outputs[0].aval.dtype
        if step.name in ("div", "rem") and not (tables[1].values > 0).all():
            return  # XLA and NumPy differ there
        table = self._table(
            (step.name, dtype, *tables),
            lambda: np.asarray(_ELEMENTWISE[step.name](*(x.values for x in tables))).astype(dtype),
        )
        self._values[step.outputs[0]] = _Value(table, next(iter(roots), None))

    def _follow_view(self, step: Step) -> None:
        source, result = step.inputs[0], step.outputs[0]
        order = step.params.get("dimensions" if step.name == "reshape" else "broadcast_dimensions")
        axes = list(order or ())
        if (value := self._value(source)) is None or axes != sorted(axes):
            return
        if value.root is None or source.aval.size == result.aval.size:
            self._values[result] = value
        elif isinstance(even := self.fact(source), Even) and source.aval.shape == (
            even.run,
        ) == tuple(result.aval.shape[x] for x in axes):
            copies = math.prod(result.aval.shape[axes[0] + 1 :])  # of each element in a row
            self._learn(result, even._replace(repeats=even.repeats * copies))

    def _shuffle(self, source: Atom, result: Var, run: int) -> None:
        if isinstance(even := self.fact(source), Even) and even.run == run:
            self._learn(result, even._replace(is_ascending=False))

    def _pair(self, keys: Atom, payload: Atom, result: Var) -> None:
        """Counting, sorted or scattered by a permutation, gives its inverse."""
        own, root = self._roots.get(result), self.permutation(keys)
        if own is None or root is None or own.repeats != 1 or self.fact(keys) != own:
            return
        if self.fact(payload) == own._replace(is_ascending=True):
            self.inverses[result] = root
            self.inverses.setdefault(root, result)

    def _follow_call(self, step: Step) -> None:
        key = body, known = step.params["jaxpr"], self.told_to(step)
        if key not in self._memo.results:
            graph = Graph.of(compat.closed_form(body))
            self._memo.results[key] = list(
                map(Indices(graph, known, self._memo).fact, graph.outputs)
            )
        carried = compat.scan_counts(step.params)[1] if step.name == "scan" else 0
        for var, fact in list(zip(step.outputs, self._memo.results[key], strict=True))[carried:]:
            self._learn(var, fact)


def _arguments(step: Step) -> Iterator[tuple[Var, Atom]]:
    """Each input of its jaxpr that is an operand, or a layer of one, with that operand."""
    if step.name not in CALLS:
        return
    first, count = compat.scan_counts(step.params) if step.name == "scan" else (0, 0)
    inputs = compat.closed_form(step.params["jaxpr"]).jaxpr.invars
    for position, pair in enumerate(zip(inputs, step.inputs, strict=True)):
        if not first <= position < first + count:
            yield pair


def _is_index(atom: Atom) -> bool:
    """Or a test of one. Its sizes are numbers, and it is not empty."""
    dtype, shape = getattr(atom.aval, "dtype", None), getattr(atom.aval, "shape", ())
    is_whole = isinstance(dtype, np.dtype) and dtype.kind in "iub"
    return is_whole and all(isinstance(size, int) and size > 0 for size in shape)

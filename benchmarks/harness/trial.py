"""What the harness measures: variants of one program, against the plain one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax

import jaxgemm
from benchmarks.benchmark import ratio
from benchmarks.results import Row

Function = Callable[..., Any]
PLAIN = "xla"


class Inputs:
    """Named tuples of arguments, which `draw` makes while it is traced. No array exists yet."""

    def __init__(self, draw: Callable[[], Mapping[str, Sequence[Any]]]) -> None:
        trees = {}
        self.places: dict[str, list[int]] = {}  # of each one's leaves, among those that are drawn

        def distinct_leaves() -> list[Any]:
            drawn = draw()
            leaves = {id(leaf): leaf for leaf in jax.tree.leaves(drawn)}
            places = {key: place for place, key in enumerate(leaves)}
            for name, args in drawn.items():
                own, trees[name] = jax.tree.flatten(args)
                self.places[name] = [places[id(leaf)] for leaf in own]
            return list(leaves.values())

        self.traced = jax.jit(distinct_leaves).trace()
        shapes = self.traced.out_info
        self.shapes = {
            name: jax.tree.unflatten(trees[name], [shapes[place] for place in places])
            for name, places in self.places.items()
        }


@dataclass(frozen=True)
class Variant:
    fn: Function
    inputs: str  # their name
    explained: tuple[Any, ...] = ()  # a function and its arguments, if a prediction is wanted


@dataclass(frozen=True)
class Trial:
    inputs: Inputs
    variants: Mapping[str, Variant]  # `PLAIN` comes first
    tolerance: float  # of the difference from the plain results
    donate_argnums: tuple[int, ...] = ()
    compared: Function | None = None  # picks from a result what must agree, if not all of it
    products: int = 1  # that a call repeats, each on its own inputs. Times are for one.
    by_trace: bool = False  # on a GPU. Otherwise it is timed as `compare` would.
    facts: Row = field(default_factory=dict)


class Job(Protocol):
    """Small enough to send to another process."""

    @property
    def name(self) -> str: ...

    def facts(self) -> Row:
        """What its row says even if all else fails."""

    def trial(self) -> Trial: ...


def blank_row(job: Job) -> Row:
    """`same` maps a variant to an earlier one with the same StableHLO, whose figures it takes."""
    tables = "microseconds", "same", "peak_bytes", "predicted", "errors"
    return job.facts() | {"difference": None} | {name: {} for name in tables}


def speedup(row: Row, variant: str) -> float | None:
    """The plain program's time over a variant's, which may be the same program."""
    return 1.0 if row.get("same", {}).get(variant) == PLAIN else ratio(row, [PLAIN], variant)


def speedups(rows: Sequence[Row], variant: str) -> list[float]:
    return [value for row in rows if (value := speedup(row, variant))]


def taking_all(fn: Function) -> Function:
    return jaxgemm.accelerate(fn, where=lambda product: True)

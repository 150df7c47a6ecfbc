"""One side of a comparison: lowered, compiled, and then called again and again."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.stages import Compiled, Lowered, Traced
from jax.tree_util import PyTreeDef

from jaxgemm._timer.timing import Fence


@dataclass(frozen=True)
class Side:
    """A function of its arguments' leaves, which returns its result's leaves."""

    traced: Traced
    lowered: Lowered
    result_tree: PyTreeDef
    feedback: Mapping[int, int]  # for each donated leaf, the result that takes its place

    @classmethod
    def of(
        cls, fn: Callable[..., Any], args: Sequence[Any], donate_argnums: Collection[int] = ()
    ) -> "Side":
        """The leaves of `args` are arrays or their shapes."""
        leaves, tree = jax.tree.flatten(tuple(args))
        result_trees = []

        def program(*leaves: Any) -> list[Any]:
            results, result_tree = jax.tree.flatten(fn(*jax.tree.unflatten(tree, leaves)))
            result_trees.append(result_tree)
            return results

        traced = jax.jit(program).trace(*leaves)
        owners = (at for at, arg in enumerate(args) for _ in jax.tree.leaves(arg))
        offered = {at: leaves[at] for at, owner in enumerate(owners) if owner in donate_argnums}
        if feedback := _paired(offered, traced.out_info):
            traced = jax.jit(program, donate_argnums=tuple(feedback)).trace(*leaves)
        return cls(traced, traced.lower(), result_trees[-1], feedback)


def _paired(donated: Mapping[int, Any], results: Sequence[Any]) -> dict[int, int]:
    """As JAX pairs them: in order, by shape and type. The rest could not give their memory."""
    free: dict[Any, list[int]] = {}
    for at, result in enumerate(results):
        free.setdefault((result.shape, result.dtype), []).append(at)
    return {
        at: alike.pop(0)
        for at, leaf in donated.items()
        if (alike := free.get((leaf.shape, leaf.dtype)))
    }


def first_alike(sides: Mapping[str, Side]) -> dict[str, str]:
    """For each side, the first with the same StableHLO, which may be itself."""
    firsts: dict[str, str] = {}
    return {name: firsts.setdefault(side.lowered.as_text(), name) for name, side in sides.items()}


def peak_bytes(program: Compiled) -> int:
    """On one device: arguments, results and temporaries, less what donation shares."""
    sizes: Any = program.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return held - sizes.alias_size_in_bytes


class Runner:
    """For the timer. It makes its first call at once, and donates only copies of `leaves`."""

    def __init__(self, program: Compiled, feedback: Mapping[int, int], leaves: Sequence[Any]):
        self._program, self._feedback = program, feedback
        try:
            self._shardings = program.input_shardings[0]
        except ValueError:  # JAX miscounts them if the program closes over a Ref
            self._shardings = (None,) * len(leaves)
        # Otherwise every call would transfer what lies on the host, or on other devices.
        self._arguments = [
            jax.device_put(leaf.copy() if at in feedback else leaf, sharding)
            for at, (leaf, sharding) in enumerate(zip(leaves, self._shardings, strict=True))
        ]
        self.results = program(*self._arguments)
        self._moved = [
            at
            for at, source in feedback.items()
            if self._shardings[at] is not None
            and not self.results[source].sharding.is_equivalent_to(
                self._shardings[at], self.results[source].ndim
            )
        ]
        on_device = (at for at, x in enumerate(self.results) if isinstance(x, jax.Array))
        lasting = itertools.filterfalse(set(feedback.values()).__contains__, on_device)
        sizes = {at: size for at in lasting if (size := self.results[at].size)}
        self._smallest = min(sizes, key=sizes.__getitem__, default=None)
        self.wait()

    def launch(self) -> None:
        for at, source in self._feedback.items():
            self._arguments[at] = self.results[source]
        for at in self._moved:
            self._arguments[at] = jax.device_put(self._arguments[at], self._shardings[at])
        self.results = self._program(*self._arguments)

    def wait(self) -> None:
        jax.block_until_ready(
            self.results if self._smallest is None else self.results[self._smallest]
        )

    def fence(self) -> Fence:
        """A call's results are all ready at once, but the next call may take them all away."""
        return _after(self.results[:1]) if self._smallest is None else self.results[self._smallest]


_after = jax.jit(lambda arrays: np.False_, keep_unused=True)

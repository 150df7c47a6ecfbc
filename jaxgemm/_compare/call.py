"""A user's call as a function of arrays alone, which leaves its state as it was."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Var

from jaxgemm._accelerate.nodes import shared_alike
from jaxgemm._accelerate.state import call_keeping_state
from jaxgemm._base.compat import current_trace, trace_of
from jaxgemm._compare.difference import by_result
from jaxgemm._ops.trees import as_pytree, is_array, is_quantized, taken_apart


class Call:
    """`of_arrays(*arrays)` is `fn(*args)`, and `plain_arrays` are what plain `jit` gets."""

    def __init__(self, fn: Callable[..., Any], args: Sequence[Any]) -> None:
        self._given = as_pytree(fn), tuple(args)
        self._refs: list[Any] = []
        try:
            self._trace(is_array)
        except (TypeError, IndexError):
            # A module's weights are best passed as arguments, but `accelerate` lets it read them.
            own = set(map(id, filter(_is_dense, jax.tree.leaves(self._given[0], is_quantized))))
            if not (own := own.difference(map(id, jax.tree.leaves(args)))):
                raise
            self._trace(lambda leaf: is_array(leaf) and id(leaf) not in own)

    def _trace(self, is_traced: Callable[[Any], bool]) -> None:
        self._skeleton, arrays = taken_apart(self._given, is_traced)
        self.arrays = [jax.device_put(x) if isinstance(x, np.ndarray) else x for x in arrays]
        self.plain_arrays = [x.dequantize() if is_quantized(x) else x for x in self.arrays]
        self._closed = jax.make_jaxpr(lambda *x: self.of_arrays(*x))(*self.plain_arrays)
        # A `jax.Ref` is no array, so the compiled program writes to the caller's own.
        self._refs = [x for x in self._closed.consts if isinstance(x, jax.Ref)]

    def of_arrays(self, *arrays: Any) -> OrderedDict[str, list[Any]]:
        """What it changes in its arguments is a result too, or XLA would drop that work."""
        fn, args = shared_alike(self._skeleton.rebuilt(arrays), self._given)
        result = call_keeping_state(lambda flat_fn, inputs: flat_fn(*inputs), fn, args, {})
        known = set(map(id, jax.tree.leaves((arrays, result))))
        results: OrderedDict[str, list[Any]] = OrderedDict()
        for name, tree in {"fn": fn, **{f"args[{at}]": x for at, x in enumerate(args)}}.items():
            changed = [x for x in jax.tree.leaves(tree) if _is_new(x) and id(x) not in known]
            results[f"the new state of {name}"] = changed
        for name, leaves in by_result(result).items():
            results[name] = [x for x in leaves if is_array(x) and x.dtype != jax.dtypes.float0]
        # Something to wait for, if there is no other result.
        results["a corner of each Ref"] = [x[(slice(1),) * x.ndim] for x in self._refs]
        return results

    @property
    def donated(self) -> list[int]:
        """The positions of the arrays that a jitted `fn` donates. An outer `jit` would not."""
        given = {
            atom
            for eqn in self._closed.eqns
            for atom, gives in zip(eqn.invars, eqn.params.get("donated_invars", ()), strict=False)
            if gives and isinstance(atom, Var)
        }
        return [at for at, var in enumerate(self._closed.jaxpr.invars) if var in given]

    def ref_values(self) -> list[jax.Array]:
        return [ref[...] for ref in self._refs]

    @contextlib.contextmanager
    def restoring_refs(self) -> Iterator[None]:
        saved = self.ref_values()
        try:
            yield
        finally:
            for ref, value in zip(self._refs, saved, strict=True):
                ref[...] = value


def _is_dense(leaf: Any) -> bool:
    return is_array(leaf) and not is_quantized(leaf)


def _is_new(leaf: Any) -> bool:
    """An inner `grad` or `scan` may have left its own tracers in an argument."""
    return isinstance(leaf, jax.core.Tracer) and trace_of(leaf) is current_trace()

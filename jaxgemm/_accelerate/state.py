"""Calls a function on traced copies of its arguments, and carries its changes to them back."""

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from jaxgemm._accelerate.depth import with_spare_frames
from jaxgemm._accelerate.nodes import Contents, mutable_nodes, shared_alike
from jaxgemm._base.compat import current_trace, trace_of
from jaxgemm._ops.trees import is_array, is_leaf, is_quantized, taken_apart, variables_of

Runner = Callable[[Callable[..., Sequence[Any]], Sequence[Any]], Sequence[Any]]
Flattened = tuple[list[Any], Any]


@contextlib.contextmanager
def _naming_the_recipe() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__name__ == "TraceContextError":  # Flax's
            error.add_note(
                "An NNX module can change only if it is an argument of the accelerated function "
                "and of each transformation around that. Or take `graphdef, state = "
                "nnx.split(module)`, pass `state`, call `nnx.merge(graphdef, state)` inside, and "
                "return its `nnx.state`."
            )
        raise


@_naming_the_recipe()
@with_spare_frames()
def call_keeping_state(
    run: Runner, fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """`fn(*args, **kwargs)`, where `run(flat_fn, arrays)` traces and evaluates."""
    given = fn, tuple(args), kwargs
    skeleton, inputs = taken_apart(given, _arrays_but(_constants(fn, given[1:])))
    traced: dict[str, Any] = {}

    def flat_fn(*arrays: Any) -> list[Any]:
        copy = own_fn, own_args, own_kwargs = shared_alike(skeleton.rebuilt(arrays), given)
        snapshot = _Snapshot(copy)
        result = own_fn(*own_args, **own_kwargs)
        changes = snapshot.changes()
        outcome, outputs = taken_apart((result, changes), _arrays_but(_of_other_traces(changes)))
        # An array that comes back as it went in is not a result, and so keeps its identity.
        positions = {id(array): index for index, array in enumerate(arrays)}
        sources = [positions.get(id(array)) for array in outputs]
        traced.update(copied=list(snapshot.variables), outcome=outcome, sources=sources)
        return [x for x, source in zip(outputs, sources, strict=True) if source is None]

    results = iter(run(flat_fn, inputs))
    arrays = [next(results) if source is None else inputs[source] for source in traced["sources"]]
    plain, variables = traced["outcome"].parts(arrays)
    originals = dict(zip(traced["copied"], variables_of(given).values(), strict=True))
    result, (changed, edits) = traced["outcome"].assembled(plain, variables | originals)
    if edits:
        _edit_nodes(mutable_nodes(given), edits)
    for key in changed:
        originals[key].set_raw_value(variables[key].get_raw_value())  # Flax checks that it may
        originals[key].update_from_state(variables[key])  # for its metadata
    return result


def _arrays_but(ids: set[int]) -> Callable[[Any], bool]:
    return lambda leaf: is_array(leaf) and id(leaf) not in ids


def _of_other_traces(changes: Any) -> set[int]:
    """An inner `grad` or `scan` may have left its tracers in an argument, which `jit` allows."""
    tracers = (x for x in jax.tree.leaves(changes) if isinstance(x, jax.core.Tracer))
    return {id(x) for x in tracers if trace_of(x) is not current_trace()}


def _constants(fn: Any, arguments: Any) -> set[int]:
    """The ids of the concrete arrays that only `fn` holds. Under `jit` too, it can read those."""
    own = jax.tree.leaves(fn, is_leaf)
    found = {id(x) for x in own if not (isinstance(x, jax.core.Tracer) or is_quantized(x))}
    return found.difference(map(id, jax.tree.leaves(arguments, is_leaf)))


@dataclasses.dataclass(frozen=True)
class _Kept:
    """A child that a changed node had before, in this place."""

    place: Any


Edit = tuple[Contents, list[Any]]  # the children stand apart, so that their arrays are results


class _Snapshot:
    """The mutable parts of a call's arguments, as they were."""

    def __init__(self, call: Any) -> None:
        self.variables = variables_of(call)
        self._values = {key: _values(each) for key, each in self.variables.items()}
        self._nodes = [(node, Contents.of(node)) for node in mutable_nodes(call)]

    def changes(self) -> tuple[dict[int, Any], dict[int, Edit]]:
        """The changed Variables by id, and the changed nodes by position."""
        variables = {
            key: variable
            for key, variable in self.variables.items()
            if not _same(self._values[key], _values(variable))
        }
        now = [_unless_consumed(node, old) for node, old in self._nodes]
        edits = {}
        for index, ((_, old), new) in enumerate(zip(self._nodes, now, strict=True)):
            if not _same_contents(old, new):
                kept = dict(zip(map(id, old.children), map(_Kept, old.places), strict=True))
                edits[index] = new.with_children(()), [kept.get(id(x), x) for x in new.children]
        return variables, edits


def _unless_consumed(node: Any, old: Contents) -> Contents:
    """Equinox's State refuses to be read once it is used. `jit` leaves the caller's usable."""
    try:
        return Contents.of(node)
    except Exception:
        old.restore(node)
        return old


def _edit_nodes(nodes: Sequence[Any], edits: dict[int, Edit]) -> None:
    before = {index: Contents.of(nodes[index]) for index in edits}
    for index, (contents, children) in edits.items():
        node, old = nodes[index], before[index]
        if may_change := getattr(node, "_check_valid_context", None):  # as NNX asks in `setattr`
            may_change(lambda: "Cannot change an NNX module from another trace level")
        kept = dict(zip(old.places, old.children, strict=True))
        children = [kept[x.place] if isinstance(x, _Kept) else x for x in children]
        contents.with_children(children).replace_in(node, old)


def _values(variable: Any) -> Flattened:
    return jax.tree.flatten(variable, is_quantized)


def _same_contents(old: Contents, new: Contents) -> bool:
    if old.form != new.form:
        return False
    # A node may wrap its children in new containers whenever it is flattened.
    return all(map(operator.is_, old.children, new.children)) or _same(
        *(jax.tree.flatten(x.children, is_leaf) for x in (old, new))
    )


def _same(old: Flattened, new: Flattened) -> bool:
    return old[1] == new[1] and all(map(_same_leaf, old[0], new[0]))


def _same_leaf(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in (int, float, str) and old == new)

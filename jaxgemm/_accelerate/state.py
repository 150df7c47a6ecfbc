"""Calls a function on traced copies of its arguments, and carries its changes to them back."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.tree_util import keystr

from jaxgemm._accelerate.trees import is_leaf, is_quantized, taken_apart, variables_of

Runner = Callable[[Callable[..., Sequence[Any]], Sequence[Any]], Sequence[Any]]
Flattened = tuple[list[Any], Any]

RECIPE = (
    "Return the new state instead. For an NNX module, take `graphdef, state = nnx.split(module)`, "
    "pass `state`, call `nnx.merge(graphdef, state)` inside, and return its `nnx.state`."
)


@contextlib.contextmanager
def _naming_the_recipe() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__name__ == "TraceContextError":  # Flax's
            error.add_note(
                "An NNX module can change only if it is an argument of the accelerated function "
                f"and of each transformation around that. {RECIPE}"
            )
        raise


@_naming_the_recipe()
def call_keeping_state(
    run: Runner, fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """`fn(*args, **kwargs)`, where `run(flat_fn, arrays)` traces and evaluates."""
    given = _Call(fn, tuple(args), kwargs)
    skeleton, inputs = taken_apart(given)
    traced: dict[str, Any] = {}

    def flat_fn(*arrays: Any) -> list[Any]:
        copy = skeleton.rebuilt(arrays)
        snapshot = _Snapshot(copy)
        result = copy.fn(*copy.args, **copy.kwargs)
        outcome, outputs = taken_apart((result, snapshot.changes()))
        # An array that comes back as it went in is not a result, and so keeps its identity.
        positions = {id(array): index for index, array in enumerate(arrays)}
        sources = [positions.get(id(array)) for array in outputs]
        traced.update(copied=list(snapshot.variables), outcome=outcome, sources=sources)
        return [x for x, source in zip(outputs, sources, strict=True) if source is None]

    results = iter(run(flat_fn, inputs))
    arrays = [next(results) if source is None else inputs[source] for source in traced["sources"]]
    plain, variables = traced["outcome"].parts(arrays)
    originals = dict(zip(traced["copied"], variables_of(given).values(), strict=True))
    result, (changed, edits, final) = traced["outcome"].assembled(plain, variables | originals)
    if final is not None:
        _edit_containers(given, edits)
        _check_same(given, final)
    for key in changed:
        originals[key].set_raw_value(variables[key].get_raw_value())  # Flax checks that it may
        originals[key].update_from_state(variables[key])  # for its metadata
    return result


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Call:
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class _Kept:
    """An item that a changed dict or list had before, under this key."""

    key: Any


class _Snapshot:
    """The mutable parts of a call's arguments, as they were."""

    def __init__(self, call: _Call) -> None:
        self.call = call
        self.variables = variables_of(call)
        self._whole = jax.tree.flatten(call, is_leaf)
        self._contents = {key: _contents(each) for key, each in self.variables.items()}
        self._containers = [(each, _items(each)) for each in _containers(call)]

    def changes(self) -> tuple[Any, Any, Any]:
        """The changed Variables, the changed containers' items, and the call if it differs."""
        variables = {
            key: variable
            for key, variable in self.variables.items()
            if not _same(self._contents[key], _contents(variable))
        }
        if _same(self._whole, jax.tree.flatten(self.call, is_leaf)):
            return variables, {}, None
        edits = {}
        for index, (container, old) in enumerate(self._containers):
            new, kept = _items(container), {id(item): _Kept(key) for key, item in old}
            if [(key, id(x)) for key, x in old] != [(key, id(x)) for key, x in new]:
                edits[index] = [(key, kept.get(id(item), item)) for key, item in new]
        return variables, edits, self.call


def _contents(variable: Any) -> Flattened:
    return jax.tree.flatten(variable, is_quantized)


def _containers(tree: Any) -> list[Any]:
    found = []

    def visit(node: Any) -> bool:
        if isinstance(node, dict | list):
            found.append(node)
        return is_leaf(node)

    jax.tree.flatten(tree, visit)
    return found


def _items(container: Any) -> list[tuple[Any, Any]]:
    return list(container.items() if isinstance(container, dict) else enumerate(container))


def _edit_containers(tree: Any, edits: dict[int, list[tuple[Any, Any]]]) -> None:
    containers = _containers(tree)
    before = {index: dict(_items(containers[index])) for index in edits}
    for index, items in edits.items():
        container = containers[index]
        new = {key: before[index][x.key] if isinstance(x, _Kept) else x for key, x in items}
        if isinstance(container, list):
            container[:] = new.values()
            continue
        for key in container.keys() - new.keys():
            del container[key]
        container.update(new)


def _same(old: Flattened, new: Flattened) -> bool:
    return old[1] == new[1] and all(map(_same_leaf, old[0], new[0]))


def _same_leaf(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in (int, float, str) and old == new)


def _check_same(given: _Call, final: _Call) -> None:
    if _same(jax.tree.flatten(given, is_leaf), jax.tree.flatten(final, is_leaf)):
        return
    old, new = (
        {keystr(path)[1:]: leaf for path, leaf in jax.tree.leaves_with_path(call, is_leaf)}
        for call in (given, final)
    )
    differing = (x for x in itertools.chain(new, old) if not _same_leaf(old.get(x), new.get(x)))
    raise ValueError(
        f"fn changes {next(differing, 'a static attribute of an argument')}, which accelerate "
        "cannot write back: it keeps only new values of existing NNX Variables, and changes to "
        f"dicts and lists that are passed once. {RECIPE}"
    )

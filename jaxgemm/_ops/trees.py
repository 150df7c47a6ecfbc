"""Splits arguments and results into the arrays to trace and everything else."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial, PyTreeDef

from jaxgemm._quant.array import QuantizedArray


def is_variable(node: Any) -> bool:
    """Whether it is an NNX Variable. There is none unless the user has imported NNX."""
    variable = getattr(sys.modules.get("flax.nnx"), "Variable", None)
    return variable is not None and isinstance(node, variable)


def is_quantized(node: Any) -> bool:
    return isinstance(node, QuantizedArray)


def is_leaf(node: Any) -> bool:
    return is_quantized(node) or is_variable(node)


def as_pytree(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Opens bound methods and partials, so that the pytrees they hold count as arguments."""
    if inspect.ismethod(fn) and not jax.tree_util.all_leaves([fn.__self__]):
        return Partial(fn.__func__, fn.__self__)
    if type(fn) is functools.partial:
        return Partial(_apply, as_pytree(fn.func), *fn.args, **fn.keywords)
    return fn


def _apply(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return fn(*args, **kwargs)


def is_array(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.dtype == bool or jnp.issubdtype(leaf.dtype, jnp.number)
    return isinstance(leaf, jax.Array | QuantizedArray)


def is_array_or_shape(leaf: Any) -> bool:
    return is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)


_ARRAY = object()  # marks a leaf's place


@dataclasses.dataclass(frozen=True)
class Skeleton:
    """A pytree without its arrays. A Variable that appears twice is held once, and stays shared."""

    tree: PyTreeDef
    slots: list[int | None]  # for each of its leaves: a Variable's id, or None
    contents: PyTreeDef  # of the leaves that are not Variables, and of the Variables
    leaves: list[Any]  # of `contents`

    def rebuilt(self, arrays: Sequence[Any]) -> Any:
        return self.assembled(*self.parts(arrays))

    def parts(self, arrays: Sequence[Any]) -> tuple[list[Any], dict[int, Any]]:
        """The leaves that are not Variables, and new Variables by the old ones' ids."""
        given = iter(arrays)
        leaves = [next(given) if leaf is _ARRAY else leaf for leaf in self.leaves]
        plain, variables = jax.tree.unflatten(self.contents, leaves)
        ids = dict.fromkeys(slot for slot in self.slots if slot is not None)
        return plain, dict(zip(ids, variables, strict=True))

    def assembled(self, plain: Sequence[Any], variables: Mapping[int, Any]) -> Any:
        given = iter(plain)
        leaves = [next(given) if slot is None else variables[slot] for slot in self.slots]
        return jax.tree.unflatten(self.tree, leaves)


def variables_of(value: Any) -> dict[int, Any]:
    """By id, in the order of their first appearance."""
    return {id(node): node for node in jax.tree.leaves(value, is_leaf) if is_variable(node)}


def paths_of(value: Any, is_traced: Callable[[Any], bool]) -> list[Any]:
    """For each array that `taken_apart` gives. A shared Variable has its first path."""
    nodes = jax.tree.leaves_with_path(value, is_leaf)
    first = {id(node): path for path, node in reversed(nodes)}
    parts = [(path, node) for path, node in nodes if not is_variable(node)]
    parts += [(first[key], variable) for key, variable in variables_of(value).items()]
    return [
        (*path, *inner)
        for path, node in parts
        for inner, leaf in jax.tree.leaves_with_path(node, is_quantized)
        if is_traced(leaf)
    ]


def taken_apart(
    value: Any, is_traced: Callable[[Any], bool] = is_array
) -> tuple[Skeleton, list[Any]]:
    nodes, tree = jax.tree.flatten(value, is_leaf)
    slots = [id(node) if is_variable(node) else None for node in nodes]
    plain = [node for node in nodes if not is_variable(node)]
    leaves, contents = jax.tree.flatten((plain, [*variables_of(nodes).values()]), is_quantized)
    skeleton = Skeleton(tree, slots, contents, [_ARRAY if is_traced(x) else x for x in leaves])
    return skeleton, list(filter(is_traced, leaves))

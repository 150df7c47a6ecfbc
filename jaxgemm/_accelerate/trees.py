"""Splits arguments and results into the arrays to trace and everything else."""

from __future__ import annotations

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


@dataclasses.dataclass(frozen=True)
class Flat:
    """A pytree taken apart. A Variable that appears twice is held once, so it stays shared."""

    tree: PyTreeDef
    nodes: list[Any]  # its leaves, Variables among them
    variables: dict[int, Any]  # by id
    contents: PyTreeDef  # of the nodes that are not Variables, and of the Variables
    leaves: list[Any]  # of `contents`
    is_traced: Callable[[Any], bool]

    @classmethod
    def of(cls, value: Any, is_traced: Callable[[Any], bool] = is_array) -> Flat:
        nodes, tree = jax.tree.flatten(value, is_leaf)
        variables = {id(node): node for node in nodes if is_variable(node)}
        plain = [node for node in nodes if id(node) not in variables]
        leaves, contents = jax.tree.flatten((plain, list(variables.values())), is_quantized)
        return cls(tree, nodes, variables, contents, leaves, is_traced)

    @property
    def arrays(self) -> list[Any]:
        return [leaf for leaf in self.leaves if self.is_traced(leaf)]

    def rebuilt(self, arrays: Sequence[Any]) -> Any:
        """A copy with other arrays."""
        return self.assembled(*self.parts(arrays))

    def parts(self, arrays: Sequence[Any]) -> tuple[list[Any], dict[int, Any]]:
        """With other arrays: the nodes that are not Variables, and new Variables by the old ids."""
        given = iter(arrays)
        leaves = [next(given) if self.is_traced(leaf) else leaf for leaf in self.leaves]
        plain, variables = self.contents.unflatten(leaves)
        return plain, dict(zip(self.variables, variables, strict=True))

    def assembled(self, plain: Sequence[Any], variables: Mapping[int, Any]) -> Any:
        given = iter(plain)
        return self.tree.unflatten(
            [variables[id(node)] if id(node) in variables else next(given) for node in self.nodes]
        )

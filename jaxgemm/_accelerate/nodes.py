"""Reads and changes the nodes of a pytree in place, one level at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax.tree_util import PyTreeDef

from jaxgemm._ops.trees import is_leaf


@dataclasses.dataclass(frozen=True)
class Contents:
    """What one node holds. Its `form` is a dict's keys, a list's length, or else a PyTreeDef."""

    children: Sequence[Any]
    form: tuple[Any, ...] | int | PyTreeDef

    @classmethod
    def of(cls, node: Any) -> Contents:
        if isinstance(node, dict):
            return cls(list(node.values()), tuple(node))
        if isinstance(node, list):
            return cls(list(node), len(node))
        return cls(*_one_level(node))

    @property
    def places(self) -> Sequence[Any]:
        """A name for each child that holds for a copy too, whose dicts are sorted."""
        return self.form if isinstance(self.form, tuple) else range(len(self.children))

    def with_children(self, children: Sequence[Any]) -> Contents:
        return Contents(children, self.form)

    def replace_in(self, node: Any, old: Contents) -> None:
        """Makes these the contents of `node`, which had `old`."""
        if isinstance(self.form, tuple):
            for key in node.keys() - self.form:
                del node[key]
            node.update(zip(self.form, self.children, strict=True))
        elif isinstance(self.form, int):
            node[:] = self.children
        else:
            # Only what differs, so that attributes which the pytree does not cover stay.
            before, after = old._attributes(), self._attributes()
            for name in before.keys() - after.keys():
                object.__delattr__(node, name)
            for name, value in after.items():
                if name not in before or before[name] is not value:
                    object.__setattr__(node, name, value)

    def restore(self, node: Any) -> None:
        """Likewise, for an object whose present contents cannot be read."""
        for name, value in self._attributes().items():
            object.__setattr__(node, name, value)

    def _attributes(self) -> dict[str, Any]:
        """Of a new object with these contents, in its `__dict__` and its slots."""
        assert isinstance(self.form, PyTreeDef)
        state: Any = object.__getstate__(self.form.unflatten(self.children))
        parts = state if isinstance(state, tuple) else (state,)
        return {name: value for part in parts for name, value in (part or {}).items()}


def _one_level(node: Any) -> tuple[list[Any], PyTreeDef]:
    return jax.tree.flatten(node, lambda child: child is not node)


def _can_change(node: Any) -> bool:
    is_fixed = node is None or isinstance(node, tuple) or is_leaf(node)
    return not is_fixed and jax.tree_util.is_tree_node(type(node))


def mutable_nodes(tree: Any) -> list[Any]:
    """Parents first, and once for each place that holds them."""
    found = []

    def visit(node: Any) -> bool:
        if _can_change(node):
            found.append(node)
        return is_leaf(node)

    jax.tree.flatten(tree, visit)
    return found


def shared_alike(copy: Any, original: Any) -> Any:
    """`copy`, with one node wherever `original` holds one node twice."""
    nodes = mutable_nodes(original)
    if len(set(map(id, nodes))) == len(nodes):
        return copy
    seen: dict[int, tuple[Any, Any]] = {}  # it holds the originals, so that no id is reused

    def shared(own: Any, theirs: Any) -> Any:
        if is_leaf(own) or jax.tree_util.all_leaves([own]):
            return own
        if id(theirs) not in seen:
            (children, form), (others, _) = _one_level(own), _one_level(theirs)
            seen[id(theirs)] = theirs, form.unflatten(list(map(shared, children, others)))
        return seen[id(theirs)][1]

    return shared(copy, original)

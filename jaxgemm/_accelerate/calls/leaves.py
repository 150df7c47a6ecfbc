"""A QuantizedArray enters a call as its leaves, and the call's own rules are written for arrays.

So one whose leaves a transformation touches is dequantized for the rule. The others stay packed.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad
from jax.tree_util import PyTreeDef

from jaxgemm._accelerate import packed

LEARNED = "its scale has a derivative, through a custom rule"
_MAPPED = "vmap maps it, through a custom rule"


def values_of(form: PyTreeDef, why: str, *leaves: Any) -> jax.Array:
    return packed.dequantized(form.unflatten(leaves), why)


def with_tangents(
    tree: PyTreeDef, leaves: Sequence[Any], leaf_tangents: Sequence[Any]
) -> tuple[list[Any], dict[int, Any]]:
    """The arguments, and by position the tangents of those that have one."""
    args, tangents = [], {}
    for index, (form, own, given) in enumerate(_by_argument(tree, leaves, leaf_tangents)):
        moving = {i: x for i, x in enumerate(given) if not isinstance(x, SymbolicZero | ad.Zero)}
        arg = form.unflatten(own)
        if moving and form.num_nodes > 1:
            values = functools.partial(values_of, form, LEARNED)
            arg, tangents[index] = jvp_of_some(values, own, moving)
        elif moving:
            tangents[index] = moving[0]
        args.append(arg)
    return args, tangents


def with_mapped_axes(
    tree: PyTreeDef, leaves: Sequence[Any], leaf_axes: Sequence[int | None]
) -> tuple[list[Any], list[int | None]]:
    """The arguments, and the axis of each that `vmap` maps."""
    args: list[Any] = []
    axes: list[int | None] = []
    for form, own, given in _by_argument(tree, leaves, leaf_axes):
        if form.num_nodes > 1 and any(axis is not None for axis in given):
            args.append(jax.vmap(functools.partial(values_of, form, _MAPPED), tuple(given))(*own))
            axes.append(0)
        else:
            args.append(form.unflatten(own))
            axes.append(given[0])
    return args, axes


def _by_argument(tree: PyTreeDef, *lists: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """The form of each, and its part of each of these lists, which have one item a leaf."""
    start = 0
    for form in tree.children():
        yield form, *(items[start : start + form.num_leaves] for items in lists)
        start += form.num_leaves


def of_some(fn: Callable[..., Any], args: Sequence[Any]) -> Callable[[dict[int, Any]], Any]:
    """`fn` as a function of some of its arguments, by position. The others are these."""
    return lambda given: fn(*(given.get(index, arg) for index, arg in enumerate(args)))


def jvp_of_some(
    fn: Callable[..., Any], args: Sequence[Any], tangents: dict[int, Any]
) -> tuple[Any, Any]:
    """Along only the arguments that have a tangent."""
    return jax.jvp(of_some(fn, args), ({index: args[index] for index in tangents},), (tangents,))

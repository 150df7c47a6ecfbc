"""A fusion as one device will run it, once it is sharded, mapped and differentiated."""

import math
from collections.abc import Mapping
from typing import Any

import jax

from jaxgemm._accelerate.fold.fusion import Fusion, View, product_of
from jaxgemm._accelerate.fold.views import long_axes, mesh_axes
from jaxgemm._accelerate.graph import Graph
from jaxgemm._accelerate.origins import Origins
from jaxgemm._base.meshes import shard_count
from jaxgemm._product.product import Product
from jaxgemm._product.steps import Curve
from jaxgemm._route.call import Types

Problem = tuple[Product, Types]
_BATCH, _ROWS, _COLUMNS = -1, -2, -3  # labels that no product uses


def problem_of(graph: Graph, fusion: Fusion, origins: Origins) -> Problem:
    product, types = _on_one_device(graph, fusion)
    if origins.is_differentiated and not all(x.reads_result for x in product.steps_of(Curve)):
        product = product.saving()
    a, b = (origins.copies_of(fusion.operands[role].atom) for role in ("a", "b"))
    return (
        _mapped(product, types, a, b)
        if a * b > 1 and type(product) is Product
        else (product, types)
    )


def _mapped(product: Product, types: Types, of_a: int, of_b: int) -> Problem:
    """With that many copies of each matrix."""
    shared = math.gcd(of_a, of_b)
    sizes = {_BATCH: shared, _ROWS: of_a // shared, _COLUMNS: of_b // shared}
    added = {"a": (_BATCH, _ROWS), "b": (_BATCH, _COLUMNS), "up": (_BATCH, _COLUMNS)}
    axes = {role: (*added.get(role, ()), *labels) for role, labels in product.axes.items()}
    return product.relabelled(axes, (*sizes, *product.result)), {
        role: jax.ShapeDtypeStruct(
            (*map(sizes.__getitem__, added.get(role, ())), *x.shape), x.dtype
        )
        for role, x in types.items()
    }


def _on_one_device(graph: Graph, fusion: Fusion) -> Problem:
    """As far as types show the shards."""
    product = product_of(fusion, graph.is_used)
    a, b, result = map(_shard_counts, (fusion.operands["a"], fusion.operands["b"], fusion.result))
    counts = {label: min(a[label], b[label]) for label in a.keys() & b.keys()} | result
    casts = dict(fusion.casts)
    return product, {
        role: jax.ShapeDtypeStruct(_shard_shape(view, counts), casts.get(role, view.dtype))
        for role, view in fusion.operands.items()
    }


def _shard_counts(view: View) -> dict[int, int]:
    """By label. Where a view is split, it differs from its value only in axes of 1."""
    aval, entries = view.atom.aval, mesh_axes(view.atom)
    if not any(entries):
        return {}
    pairs = zip(long_axes(view.shape), long_axes(aval.shape), strict=False)
    return {view.labels[own]: shard_count(aval.sharding.mesh, entries[x]) for own, x in pairs}


def _shard_shape(view: View, counts: Mapping[int, int]) -> tuple[Any, ...]:
    return tuple(-(-size // counts.get(label, 1)) for label, size in view.sizes.items())

"""A product's shapes and amount of work, whoever runs it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn

from jaxgemm._base.dtypes import FLOAT32
from jaxgemm._explain.report import Site, describe_product
from jaxgemm._kinds.ragged.product import RaggedProduct
from jaxgemm._product.product import Product
from jaxgemm._route.call import Types
from jaxgemm._route.exactness import Sides, why_xla_keeps_f32

_MOST_TINY_WORK = 2**20  # multiply-adds, which take less time than a launch
_MOST_THIN_SIDE = 8  # with two such sides, a product only moves memory


class Written(NamedTuple):
    """As a dot, a ragged dot or a convolution of JAX's."""

    arrays: Sequence[Any]  # the two operands and the result
    params: Mapping[str, Any]
    branches: int = 1
    group_axes: tuple[int, ...] = ()  # of a ragged product's second operand

    @classmethod
    def of_equation(cls, eqn: JaxprEqn) -> "Written":
        if (product := eqn.params.get("product")) is not None:
            return cls.of_product(product, product.named(atom.aval for atom in eqn.invars))
        return cls([atom.aval for atom in (*eqn.invars[:2], eqn.outvars[0])], eqn.params)

    @classmethod
    def of_product(cls, product: Product, types: Types) -> "Written":
        sizes = product.sizes(types)
        a, b = (
            jax.ShapeDtypeStruct(product.shape(role, sizes), product.element_type(role, types))
            for role in ("a", "b")
        )
        result = jax.ShapeDtypeStruct(product.result_shape(types), product.dtype)
        group = product.group if isinstance(product, RaggedProduct) else None
        groups = tuple(axis for axis, label in enumerate(product.axes["b"]) if label == group)
        return cls((a, b, result), product.as_lax(types, None)[1], 1 + product.gated, groups)

    def site(self) -> Site:
        is_static = all(isinstance(size, int) for x in self.arrays for size in x.shape)
        return Site(
            describe_product(*self.arrays),
            shapes=tuple(x.shape for x in self.arrays),
            dtypes=tuple(x.dtype for x in self.arrays),
            flops=2 * self.branches * math.prod(self._sides()) if is_static else 0,
        )

    def could_gain(self) -> bool:
        """Not if it is empty, an outer product, thin or tiny: no kernel would, for any types."""
        sides = self._sides()
        is_thin = sorted(sides[1:])[1] <= _MOST_THIN_SIDE
        is_large = _size(self.arrays[0].shape) > 0 and math.prod(sides) > _MOST_TINY_WORK
        return sides.k > 1 and not is_thin and is_large

    def is_kept_exact(self) -> bool:
        """Whether `route` would leave this dot to XLA for its accuracy."""
        is_f32 = "window_strides" not in self.params and {x.dtype for x in self.arrays} == {FLOAT32}
        return is_f32 and why_xla_keeps_f32(self._sides(), self.params.get("precision")) is not None

    def axes_of(self, side: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """An operand's summed axes, and its batch axes with any of groups. Not of a convolution."""
        numbers, groups = self.params.get("dimension_numbers"), self.group_axes
        if ragged := self.params.get("ragged_dot_dimension_numbers"):
            numbers, groups = ragged.dot_dimension_numbers, ragged.rhs_group_dimensions
        if numbers is None:  # `jax.nn.scaled_matmul`, of [B, M, K] and [B, N, K]
            numbers = ((2,), (2,)), ((0,), (0,))
        summed, batch = numbers
        return tuple(summed[side]), (*batch[side], *(groups if side else ()))

    def _sides(self) -> Sides:
        a, b, result = (x.shape for x in self.arrays)
        if "window_strides" in self.params:
            numbers = self.params["dimension_numbers"]
            features, *depth = (b[axis] for axis in numbers.rhs_spec)
            pixels = (size for axis, size in enumerate(result) if axis != numbers.out_spec[1])
            return Sides(1, *map(_size, (pixels, [features], depth)))
        (a_summed, a_batch), (b_summed, b_batch) = self.axes_of(0), self.axes_of(1)
        m = _size(size for axis, size in enumerate(a) if axis not in (*a_summed, *a_batch))
        n = _size(size for axis, size in enumerate(b) if axis not in (*b_summed, *b_batch))
        return Sides(_size(a[axis] for axis in a_batch), m, n, _size(a[axis] for axis in a_summed))


def _size(lengths: Iterable[Any]) -> int:
    """A symbolic length may be large."""
    return math.prod(x if isinstance(x, int) else 2**31 for x in lengths)

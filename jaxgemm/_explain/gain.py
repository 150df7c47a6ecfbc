"""Whether a product is of a size and shape that any kernel could gain on, whatever its types."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from jax.extend.core import JaxprEqn

from jaxgemm._base.dtypes import FLOAT32
from jaxgemm._kinds.conv.product import Convolution
from jaxgemm._product.product import Product
from jaxgemm._route.exactness import Sides

MOST_TINY_WORK = 2**20  # multiply-adds, which take less time than a launch
MOST_THIN_SIDE = 8  # with two such sides, a product only moves memory


def could_gain(product: Product, operands: Mapping[str, Any]) -> bool:
    """One of ours."""
    result = product.result_shape(operands)
    if isinstance(product, Convolution):
        numbers = product.lax_params(operands, None)["dimension_numbers"]
        return _convolution_could_gain(operands["a"].shape, operands["b"].shape, result, numbers)
    sizes = product.sizes(operands)
    _, m, n = product.groups()
    sides = ([sizes[label] for label in labels] for labels in (m, n, product.contracted))
    return _could_gain(*map(_size, sides), results=_size(result))


def equation_could_gain(eqn: JaxprEqn) -> bool:
    """One of JAX's, with the parameters of a dot, a ragged dot or a convolution."""
    avals: list[Any] = [atom.aval for atom in (*eqn.invars[:2], eqn.outvars[0])]
    a, b, result = (aval.shape for aval in avals)
    numbers = eqn.params.get("dimension_numbers")
    if "window_strides" in eqn.params:
        return _convolution_could_gain(a, b, result, numbers)
    if ragged := eqn.params.get("ragged_dot_dimension_numbers"):
        numbers = ragged.dot_dimension_numbers
    if numbers is None:  # `jax.nn.scaled_matmul`, of [B, M, K] and [B, N, K]
        numbers = ((2,), (2,)), ((0,), (0,))
    contracted, batch = numbers
    m, n = (
        _size(size for axis, size in enumerate(shape) if axis not in (*summed, *shared))
        for shape, summed, shared in zip((a, b), contracted, batch, strict=True)
    )
    k = _size(a[axis] for axis in contracted[0])
    if all(aval.dtype == FLOAT32 for aval in avals) and Sides(1, m, n, k).is_thin:
        return False  # routing would leave it to XLA too
    return _could_gain(m, n, k, results=_size(result))


def _convolution_could_gain(x: Any, w: Any, result: Any, numbers: Any) -> bool:
    features, *depth = (w[axis] for axis in numbers.rhs_spec)
    pixels = (size for axis, size in enumerate(result) if axis != numbers.out_spec[1])
    sides = map(_size, (pixels, [features], depth))
    return _size(x) > 0 and _could_gain(*sides, results=_size(result))


def _could_gain(m: int, n: int, k: int, *, results: int) -> bool:
    """Not if it is empty, an outer product, thin or tiny. Inner and elementwise ones are thin."""
    is_thin = sorted((m, n, k))[1] <= MOST_THIN_SIDE
    return k > 1 and not is_thin and results * k > MOST_TINY_WORK


def _size(lengths: Iterable[Any]) -> int:
    """A symbolic length may be large."""
    return math.prod(x if isinstance(x, int) else 2**31 for x in lengths)

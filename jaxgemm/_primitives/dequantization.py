"""A narrow operand widened by XLA, to the values that the kernels would give it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgemm import _dtypes
from jaxgemm._primitives import xla_ops
from jaxgemm._primitives.activations import Arrays
from jaxgemm._primitives.encoding import DECODERS
from jaxgemm._primitives.product import Product
from jaxgemm._quant import blocks, decoding
from jaxgemm._quant.storage import Storage


def narrow_role(product: Product, operands: Mapping[str, Any]) -> str | None:
    """Which operand holds codes, raw or quantized, if the product is a mixed one."""
    if product.encoding:
        return product.encoding.role
    a, b = operands["a"].dtype, operands["b"].dtype
    if a == b or _dtypes.tensor_core_type(a, b) is None:
        return None
    return "a" if _dtypes.is_narrow(a) else "b"


def decoded_type(other: np.dtype) -> np.dtype:
    """The type to which codes widen against an operand of this one."""
    return other if _dtypes.is_wide_float(other) else _dtypes.FLOAT32


def dense_product(product: Product, operands: Mapping[str, Any]) -> Product:
    """What is left to multiply once the narrow operand is widened."""
    dense = product.restricted(role for role in product.axes if role not in DECODERS)
    if product.options.batch_invariant and product.options.split_k is None:
        # The same row may reach a mixed kernel at another size, and those then sum K whole.
        dense = dataclasses.replace(dense, options=dataclasses.replace(dense.options, split_k=1))
    finished_by_xla = product.gated or _scales_the_sum(product, operands)
    return dense.summed(operands) if finished_by_xla else dense


def multiply_decoded(
    product: Product,
    operands: Mapping[str, jax.Array],
    multiply_dense: Callable[[Product, Mapping[str, jax.Array]], Arrays],
) -> Arrays:
    if product.gated:
        summed, branches = product.summed(operands), product.branches(operands)
        sums = [multiply_decoded(summed, branch, multiply_dense)[0] for branch in branches]
        return xla_ops.epilogue(product, sums, operands)
    role, sizes = narrow_role(product, operands), product.sizes(operands)
    assert role is not None
    dtype = decoded_type(operands["b" if role == "a" else "a"].dtype)
    dense = dense_product(product, operands)
    if product.encoding is None:
        return multiply_dense(dense, {**operands, role: xla_ops.convert(operands[role], dtype)})
    if not _scales_the_sum(product, operands):
        return multiply_dense(dense, {**operands, role: decode(product, operands, sizes, dtype)})
    unscaled = {**operands, "scale": jnp.ones_like(operands["scale"], _dtypes.FLOAT32)}
    (total,) = multiply_dense(dense, {**operands, role: decode(product, unscaled, sizes, dtype)})
    return xla_ops.epilogue(product, [total * _scale_of_sum(product, operands, total)], operands)


def _scales_the_sum(product: Product, operands: Mapping[str, Any]) -> bool:
    """Whether there is a scale, and it is the same along every contracted axis."""
    if product.encoding is None:
        return False
    counts = zip(product.axes["scale"], operands["scale"].shape, strict=True)
    return all(count == 1 for label, count in counts if label in product.contracted)


def _scale_of_sum(
    product: Product, operands: Mapping[str, jax.Array], total: jax.Array
) -> jax.Array:
    assert product.encoding is not None
    labels = product.axes["scale"]
    contracted = [axis for axis, label in enumerate(labels) if label in product.contracted]
    scale = lax.squeeze(operands["scale"].astype(_dtypes.FLOAT32), contracted)
    labels = tuple(label for label in labels if label not in product.contracted)
    shape = tuple(total.shape[label] for label in labels)
    scale = blocks.spread(scale, shape, tuple(map(product.encoding.block, labels)))
    return xla_ops.spread(scale, labels, jax.typeof(total))


def decode(
    product: Product, operands: Mapping[str, jax.Array], sizes: Mapping[int, int], dtype: np.dtype
) -> jax.Array:
    """The array that the codes stand for, with their labels."""
    encoding = product.encoding
    assert encoding is not None
    labels, scale_labels = product.axes[encoding.role], product.axes["scale"]

    def like_the_codes(decoder: jax.Array) -> jax.Array:
        order = tuple(label for label in labels if label in scale_labels)
        whole = [axis for axis, label in enumerate(labels) if label not in scale_labels]
        return lax.expand_dims(xla_ops.transposed(decoder, scale_labels, order), whole)

    storage = Storage(
        codes=operands[encoding.role],
        scale=like_the_codes(operands["scale"]),
        zero_point=like_the_codes(operands["zero"]) if "zero" in operands else None,
        code_type=encoding.code_type,
        shape=product.shape(encoding.role, sizes),
        block=tuple(encoding.block(x) if x in scale_labels else None for x in labels),
        packed_axis=None if encoding.packed_label is None else labels.index(encoding.packed_label),
        axes=tuple(range(len(labels))),
        dtype=dtype,
    )
    return decoding.decode(storage, dtype)

"""A narrow operand widened by XLA, to the values that the kernels would give it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgemm._base import dtypes
from jaxgemm._base.options import Options
from jaxgemm._base.precision import once_widened
from jaxgemm._base.tracing import Arrays
from jaxgemm._product.arrays import convert, spread, transposed
from jaxgemm._product.encoding import DECODERS
from jaxgemm._product.product import Product, known_size
from jaxgemm._quant import blocks, decoding
from jaxgemm._quant.storage import Storage

Multiply = Callable[[Product, Mapping[str, jax.Array]], Arrays]


def narrow_role(product: Product, operands: Mapping[str, Any]) -> str | None:
    """The operand to widen if no kernel takes a mixed product or a scaled pair; else None."""
    if product.encoding:
        return cheapest_to_dequantize(product.encoding.roles, operands, product.options)
    a, b = operands["a"].dtype, operands["b"].dtype
    if a == b or dtypes.tensor_core_type(a, b) is None:
        return None
    return "a" if dtypes.is_narrow(a) else "b"


def cheapest_to_dequantize(
    roles: Sequence[str], operands: Mapping[str, Any], options: Options
) -> str:
    return (
        roles[0] if options.batch_invariant else min(roles, key=lambda x: known_size(operands[x]))
    )


def decoded_type(product: Product, operands: Mapping[str, Any], role: str) -> np.dtype:
    """The type to which that operand's codes widen."""
    if (encoding := product.encoding) and (own := encoding.pair_type or encoding.rounded_to):
        return own
    other = operands["b" if role == "a" else "a"].dtype
    return other if dtypes.is_wide_float(other) else dtypes.FLOAT32


def with_wide_operand(
    product: Product, operands: Mapping[str, Any], role: str, value: Any
) -> tuple[Product, dict[str, Any]]:
    """With `value` in place of an operand and its decoders. A pair becomes a mixed product."""
    old, new = product.encoding, None
    names = {x: x for x in product.axes if not (old and x in old.decoders(role))}
    other = "b" if role == "a" else "a"
    if old and other in old.roles:
        names[old.scale(other)] = "scale"
        new = dataclasses.replace(
            old,
            code_types=((other, old.code_type(other)),),
            blocks=tuple(x for x in old.blocks if x[0] in product.axes[old.scale(other)]),
            pair_type=None,
        )
    axes = {name: product.axes[x] for x, name in names.items()}
    widened = dataclasses.replace(product, encoding=new, precision=once_widened(product.precision))
    renamed = {name: operands[x] for x, name in names.items() if x in operands}
    return widened.relabelled(axes), {**renamed, role: value}


def dequantized_types(
    product: Product, operands: Mapping[str, Any]
) -> tuple[Product, dict[str, Any]]:
    """What `multiply_decoded` has left to multiply, and its operands' types."""
    role = narrow_role(product, operands)
    assert role is not None
    shape = product.shape(role, product.sizes(operands))
    wide = jax.ShapeDtypeStruct(shape, decoded_type(product, operands, role))
    if product.is_scaled_pair:
        return with_wide_operand(product, operands, role, wide)
    dense = _dense_product(product, operands)
    return dense, {x: wide if x == role else operands[x] for x in dense.axes}


def _dense_product(product: Product, operands: Mapping[str, Any]) -> Product:
    dense = product.restricted(role for role in product.axes if role not in DECODERS)
    if product.options.batch_invariant and product.options.split_k is None:
        # The same row may reach a mixed kernel at another size, and those then sum K whole.
        dense = dataclasses.replace(dense, options=dataclasses.replace(dense.options, split_k=1))
    finished_by_xla = product.gated or _scaling_the_sum(product, operands)
    return dense.unfinished(operands) if finished_by_xla else dense


def multiply_decoded(
    product: Product, operands: Mapping[str, jax.Array], multiply: Multiply
) -> Arrays:
    """With the `narrow_role` widened. `multiply` gets a dense product, or of a pair a mixed one."""
    if product.gated:
        return product.in_two_passes(operands, lambda x, y: multiply_decoded(x, y, multiply)[0])
    role, sizes = narrow_role(product, operands), product.sizes(operands)
    assert role is not None
    dtype = decoded_type(product, operands, role)
    if product.is_scaled_pair:
        values = decode(product, operands, role, sizes, dtype)
        return multiply(*with_wide_operand(product, operands, role, values))
    dense = _dense_product(product, operands)
    if product.encoding is None:
        return multiply(dense, {**operands, role: convert(operands[role], dtype)})
    if not _scaling_the_sum(product, operands):
        wide = dtype if _is_decoded_as_written(product, operands) else dtypes.FLOAT32
        values = decode(product, operands, role, sizes, dtype, wide)
        return multiply(dense, {**operands, role: values})
    unscaled = {**operands, "scale": jnp.ones_like(operands["scale"], dtypes.FLOAT32)}
    (total,) = multiply(dense, {**operands, role: decode(product, unscaled, role, sizes, dtype)})
    return _finish(product, operands, total)


def multiply_unrounded(
    product: Product, operands: Mapping[str, jax.Array], multiply_dense: Multiply
) -> Arrays:
    """A scaled pair with the kernels' meaning, in which neither operand is rounded to 16 bits."""
    factors, precision = {role: operands[role] for role in ("a", "b")}, product.precision
    for role in product.quantized_roles:
        if role not in _scaling_the_sum(product, operands):
            sizes, precision = product.sizes(operands), once_widened(precision)
            factors[role] = decode(product, operands, role, sizes, dtypes.FLOAT32)
    dense = dataclasses.replace(product.restricted(factors).summed(factors), precision=precision)
    (total,) = multiply_dense(dense, factors)
    return _finish(product, operands, total)


def _is_decoded_as_written(product: Product, operands: Mapping[str, Any]) -> bool:
    """Whether the program decodes in 16 bits itself. XLA's dot takes in that form, and no other."""
    encoding, context = product.encoding, product.context
    if encoding is None or encoding.is_pair or not (context and context.multiplies_as):
        return False
    dtype = decoded_type(product, operands, encoding.narrow_role)
    scale, zero = operands["scale"].dtype, operands.get("zero", operands["scale"]).dtype
    return dtype.itemsize == 2 and scale == dtype and (zero == dtype or dtypes.is_narrow(zero))


def _scaling_the_sum(product: Product, operands: Mapping[str, Any]) -> list[str]:
    """The operands whose scale is the same along every contracted axis, and can wait."""

    def is_constant(scale: str) -> bool:
        counts = zip(product.axes[scale], operands[scale].shape, strict=True)
        return all(count == 1 for label, count in counts if label in product.contracted)

    encoding = product.encoding
    if encoding is None or encoding.rounded_to or _is_decoded_as_written(product, operands):
        return []
    return [x for x in encoding.roles if is_constant(encoding.scale(x))]


def _finish(product: Product, operands: Mapping[str, jax.Array], total: jax.Array) -> Arrays:
    """Applies the scales that the sum lacks, and the epilogue."""
    encoding = product.encoding
    assert encoding is not None
    total = total.astype(product.summed(operands).dtype)
    for role in map(encoding.scale, _scaling_the_sum(product, operands)):
        labels = product.axes[role]
        contracted = [axis for axis, label in enumerate(labels) if label in product.contracted]
        scale = lax.squeeze(operands[role].astype(dtypes.FLOAT32), contracted)
        labels = tuple(label for label in labels if label not in product.contracted)
        shape = tuple(total.shape[label] for label in labels)
        scale = blocks.spread(scale, shape, tuple(map(encoding.block, labels)))
        total *= spread(scale, labels, jax.typeof(total))
    return product.finish([total], operands)


def decode(
    product: Product,
    operands: Mapping[str, jax.Array],
    role: str,
    sizes: Mapping[int, int],
    dtype: np.dtype,
    wide: np.dtype = dtypes.FLOAT32,
) -> jax.Array:
    """The array that an operand's codes stand for, with their labels."""
    return decoding.decode(storage_of(product, operands, role, sizes, dtype), dtype, wide)


def storage_of(
    product: Product,
    operands: Mapping[str, jax.Array],
    role: str,
    sizes: Mapping[int, int],
    dtype: np.dtype,
) -> Storage:
    """An operand's codes and decoders, put together again."""
    encoding = product.encoding
    assert encoding is not None
    labels, scale_labels = product.axes[role], product.axes[encoding.scale(role)]

    def like_the_codes(decoder: jax.Array) -> jax.Array:
        order = tuple(label for label in labels if label in scale_labels)
        whole = [axis for axis, label in enumerate(labels) if label not in scale_labels]
        return lax.expand_dims(transposed(decoder, scale_labels, order), whole)

    return Storage(
        codes=operands[role],
        scale=like_the_codes(operands[encoding.scale(role)]),
        zero_point=like_the_codes(operands["zero"]) if "zero" in operands else None,
        code_type=encoding.code_type(role),
        shape=product.shape(role, sizes),
        block=tuple(encoding.block(x) if x in scale_labels else None for x in labels),
        packed_axis=None if encoding.packed_label is None else labels.index(encoding.packed_label),
        axes=tuple(range(len(labels))),
        dtype=dtype,
    )

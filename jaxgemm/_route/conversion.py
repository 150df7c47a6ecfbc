"""The rewrites that change types, for operands or a result that no kernel takes as they are."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgemm._base import dtypes
from jaxgemm._base.tracing import Arrays
from jaxgemm._product.product import PARTIAL, Product, known_size
from jaxgemm._product.reference import operand_types
from jaxgemm._route.call import Types
from jaxgemm._route.exactness import role_to_split
from jaxgemm._route.reasons import Note, Reason, all_of
from jaxgemm._route.rewrites import Multiply, Operands, Rewrite


def conversion_for(product: Product, types: Types) -> Rewrite | None:
    if role := role_to_split(product, types):
        return Split(product, types, role)
    casts = (_widened_scales if product.is_scaled_pair else operand_types)(product, types)
    if casts or written_type(product) != product.dtype:
        return Convert(product, types, casts)
    return None


def _widened_scales(product: Product, types: Types) -> dict[str, np.dtype]:
    """If either of a pair's scales varies along K, the kernels read both as f32."""
    assert product.encoding is not None
    scales = [product.encoding.scale(role) for role in product.encoding.roles]
    varies = any(label in product.contracted for x in scales for label in product.axes[x])
    taken = (dtypes.FLOAT32,) if varies else dtypes.KERNEL_RESULTS
    return {scale: dtypes.FLOAT32 for scale in scales if types[scale].dtype not in taken}


def written_type(product: Product) -> np.dtype:
    """Of the kernel's result: f32 for fp8, and int32 for another integer, its low bits."""
    if product.dtype in dtypes.FP8_TYPES:
        return dtypes.FLOAT32
    is_short = dtypes.is_integer(product.dtype) and product.dtype.itemsize < 4
    has_same_bits = product.dtype == dtypes.UINT32 and not product.steps
    return dtypes.INT32 if is_short or has_same_bits else product.dtype


@dataclasses.dataclass(frozen=True)
class Convert(Rewrite):
    """Casts some operands to one type, and the result from its `written_type`."""

    casts: Mapping[str, np.dtype]

    def left(self) -> tuple[Product, Types]:
        product, types = self.product, self.types
        cast = {x: jax.ShapeDtypeStruct(types[x].shape, dtype) for x, dtype in self.casts.items()}
        finished_as = product.output.finished_as or product.dtype
        inner = product.writing(dtype=written_type(product), finished_as=finished_as)
        return inner, {**types, **cast}

    def apply(self, operands: Operands, multiply: Multiply) -> Arrays:
        cast = {role: x.astype(self.casts.get(role, x.dtype)) for role, x in operands.items()}
        results = multiply(self.left()[0], cast)
        return tuple(lax.convert_element_type(result, self.product.dtype) for result in results)

    def notes(self) -> list[Reason]:
        notes = [
            (Note.WIDENS if dtype == dtypes.FLOAT32 else Note.ROUNDS)(all_of(self.casts), dtype)
            for dtype in set(self.casts.values())
        ]
        if (written := written_type(self.product)) != self.product.dtype:
            kind = Note.WRAPS_RESULT if written == dtypes.INT32 else Note.ROUNDS_RESULT
            notes.append(kind(written, self.product.dtype))
        return notes

    def passes(self) -> list[float]:
        own, written = self.product.dtype, written_type(self.product)
        of_result = [self._result_bytes(own) + self._result_bytes(written)]
        return super().passes() + of_result * (own != written)


def split(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two bf16 arrays whose sum is within 2^-16 of `x`, relatively.

    The first is strictly nearer to zero than `x`, so the second has the same sign and is not zero.
    Then no infinity, in `x` or in the other operand, meets a zero or its own negative.
    """
    bits = lax.bitcast_convert_type(x, jnp.uint32)
    nearer = jnp.where(x == 0, bits, bits - jnp.uint32(1)) & jnp.uint32(0xFFFF0000)
    high = lax.bitcast_convert_type(nearer, jnp.float32)
    return high.astype(jnp.bfloat16), (x - high).astype(jnp.bfloat16)


@dataclasses.dataclass(frozen=True)
class Split(Rewrite):
    """f32 against bf16, or against what bf16 holds, as two bf16 products.

    Two terms keep 16 bits where tf32 keeps 11, for as much arithmetic. The other operand is neither
    widened nor transposed, and its codes stay packed. Above all this serves f32 cotangents.

    Each term takes a launch, and the second adds the first's f32 result. If that result is large,
    the terms lie end to end along K instead, against the other operand twice over.
    """

    role: str
    forks = True

    @property
    def _term(self) -> Product:
        """Each is routed afresh, but the time was weighed for the whole."""
        return self.product.untimed()

    def left(self) -> tuple[Product, Types]:
        """That of the high term. It adds the low term's result if it can."""
        # Two terms are less exact than any order of summation, so that is no reason to leave them.
        product, types = self._term.writing(finished_as=dtypes.BFLOAT16), self.types
        kept = {**types, self.role: jax.ShapeDtypeStruct(types[self.role].shape, dtypes.BFLOAT16)}
        if self._joins():
            for x in ("a", "b"):
                shape = list(types[x].shape)
                shape[product.axes[x].index(product.contracted[0])] *= 2
                kept[x] = jax.ShapeDtypeStruct(shape, dtypes.BFLOAT16)
            return product, kept
        kept[PARTIAL] = jax.ShapeDtypeStruct(product.result_shape(types), dtypes.FLOAT32)
        last = product.continued() or product.bare(dtypes.FLOAT32)
        return last, {role: kept[role] for role in last.axes}

    def apply(self, operands: Operands, multiply: Multiply) -> Arrays:
        product, role, (last, _) = self._term, self.role, self.left()
        high, low = split(operands[role])
        if self._joins():
            joined = dict(operands)
            for x in ("a", "b"):
                pair = [low, high] if x == role else [operands[x]] * 2
                joined[x] = lax.concatenate(pair, product.axes[x].index(product.contracted[0]))
            return multiply(last, joined)
        if PARTIAL not in last.axes:
            (first,), (second,) = (multiply(last, {**operands, role: x}) for x in (low, high))
            return product.finish([first + second], operands)
        linear = product.linear().writing(dtype=dtypes.FLOAT32, finished_as=dtypes.BFLOAT16)
        (partial,) = multiply(linear, {**operands, role: low})
        return multiply(last, {**operands, role: high, PARTIAL: partial})

    def notes(self) -> list[Reason]:
        return [(Note.JOINED_TERMS if self._joins() else Note.TWO_TERMS)(self.role)]

    def launches(self) -> int:
        return 1 if self._joins() else 2

    def _joins(self) -> bool:
        """Whether copies of the operands move fewer bytes than a partial result, in and out."""
        product, other = self.product, self.types["b" if self.role == "a" else "a"]
        is_dense = type(product) is Product
        if not (is_dense and product.contracted) or product.options.batch_invariant:
            return False
        result = jax.ShapeDtypeStruct(product.result_shape(self.types), dtypes.FLOAT32)
        copied = 4 * known_size(self.types[self.role]) + 6 * known_size(other)
        return other.dtype == dtypes.BFLOAT16 and copied < 8 * known_size(result)

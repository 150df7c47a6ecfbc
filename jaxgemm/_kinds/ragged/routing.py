"""Routes a ragged product: XLA widens what the grouped kernels cannot read, and folds the rest."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxgemm._base import dtypes
from jaxgemm._base.extension import native
from jaxgemm._base.meshes import without_mesh
from jaxgemm._base.tracing import Arrays
from jaxgemm._kinds.ragged.folding import Fold, Grouped
from jaxgemm._kinds.ragged.product import RaggedProduct
from jaxgemm._product import dequantization
from jaxgemm._route.call import Types, grouped_call
from jaxgemm._route.reasons import Choice, Dequantizes, Lack, Reason, Refusal
from jaxgemm._route.rewrites import Dequantize, Multiply, Operands, Rewrite, Unfuse
from jaxgemm._route.route import Route, Router


class RaggedRouter(Router[RaggedProduct], kind=RaggedProduct):
    lacks_split_k = Lack.RAGGED_SPLIT_K

    def obstacle(self) -> Reason | None:
        sizes = self.product.sizes(self.types).values()
        if 0 in sizes:
            return Choice.NO_TERMS()
        if cause := self.why_unsupported():
            return cause
        return None if all(isinstance(size, int) for size in sizes) else Lack.RAGGED_SYMBOLIC()

    def in_place(self) -> Route | None:
        return None if self._why_widen() or self._must_unfuse() else self._folded()

    def choose(self) -> Route:
        product, why = self.product, self._why_widen()
        unfuse = Unfuse(product, self.types)
        if self._must_unfuse():
            return self.after(unfuse)
        if why is None:
            found = self._folded()
            if (why := self.why_no_kernel(found)) is None:
                return found
            bare = RaggedRouter(*unfuse.left(), self.device)
            if product.steps and bare.why_no_kernel(bare._folded()) is None:
                return self.after(unfuse)
            if _role_to_widen(product, self.types) is None:
                return Route(cause=why)
        return self.after(Widen(product, self.types, why))

    def _must_unfuse(self) -> bool:
        product = self.product
        return bool(product.steps) and not Fold(product, product.sizes(self.types)).takes_steps

    def _why_widen(self) -> Reason | None:
        why = why_it_cannot_fold(self.product, self.types)
        return why or self.why_no_kernel_reads_codes()

    def _folded(self) -> Route:
        fold = checked_fold(self.product, self.types, native().MOST_RAGGED_ROWS)
        folding = Folding(self.product, self.types, fold)
        return Route((folding,), grouped_call(*folding.left(), self.device))


def checked_fold(product: RaggedProduct, types: Types, most_rows: int) -> Fold:
    fold = Fold(product, product.sizes(types))
    if isinstance(rows := fold.count(fold.rows), int) and rows > most_rows:
        raise Refusal(
            f"The ragged axis has {rows} rows on one device, counting every batch entry, but it "
            f"may have at most {most_rows}",
            "Multiply the rows in several calls.",
        )
    return fold


@dataclasses.dataclass(frozen=True)
class Folding(Rewrite):
    fold: Fold

    def left(self) -> tuple[Grouped, Types]:
        with without_mesh():
            plain = {role: jax.ShapeDtypeStruct(x.shape, x.dtype) for role, x in self.types.items()}
            folded = jax.eval_shape(lambda arrays: self.fold.folded(arrays)[0], plain)
        return self.fold.grouped(self.types), folded

    def apply(self, operands: Operands, multiply: Multiply) -> Arrays:
        return self.fold.multiply(operands, multiply)

    def notes(self) -> list[Reason]:
        return self.fold.moves()


class Widen(Dequantize):
    """One narrow operand at a time."""

    def left(self) -> tuple[Any, Types]:
        role, dtype = self._widening()
        wide = jax.ShapeDtypeStruct(self.product.shape(role, self.product.sizes(self.types)), dtype)
        return dequantization.with_wide_operand(self.product, self.types, role, wide)

    def apply(self, operands: Operands, multiply: Multiply) -> Arrays:
        product, (role, dtype) = self.product, self._widening()
        if role in product.quantized_roles:
            wide = dequantization.decode(product, operands, role, product.sizes(operands), dtype)
        else:
            wide = operands[role].astype(dtype)
        return multiply(*dequantization.with_wide_operand(product, operands, role, wide))

    def notes(self) -> list[Reason]:
        return [Dequantizes.OPERAND(self._widening()[0], self.why)]

    def _widening(self) -> tuple[str, np.dtype]:
        product, types = self.product, self.types
        role = _role_to_widen(product, types)
        assert role is not None
        if product.encoding is None and all(dtypes.is_narrow(types[x].dtype) for x in ("a", "b")):
            return role, dtypes.BFLOAT16  # which holds every code
        return role, dequantization.decoded_type(product, types, role)


def _role_to_widen(product: RaggedProduct, types: Types) -> str | None:
    """A ragged operand before the stack, which is larger. None if no widening would be exact."""
    own = {role: product.element_type(role, types) for role in ("a", "b")}
    if product.encoding is None and all(map(dtypes.is_integer, own.values())):
        return None
    roles = (*product.ragged_operands, product.stack)
    return next((x for x in roles if x in own and dtypes.is_narrow(own[x])), None)


def why_it_cannot_fold(product: RaggedProduct, types: Types) -> Reason | None:
    """Why no grouped call, on any device, takes the operand that `Widen` would widen."""
    role = _role_to_widen(product, types)
    if role is None:
        return None
    is_fp8 = all(product.element_type(x, types) in dtypes.FP8_TYPES for x in ("a", "b"))
    if role != product.stack and not (is_fp8 and product.stack == "b"):
        return Lack.RAGGED_NARROW_ROWS()
    if (encoding := product.encoding) is None:
        return None
    fold = Fold(product, product.sizes(types))
    if not fold.reads_in_place or encoding.packed_label in fold.layers:
        return Lack.RAGGED_CODES_APART()
    return None

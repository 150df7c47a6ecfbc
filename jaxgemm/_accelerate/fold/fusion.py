"""A product with all that is folded into it, and how it is bound."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import JaxprEqn

from jaxgemm._accelerate import packed
from jaxgemm._accelerate.graph import Atom, Step
from jaxgemm._base import dtypes, extension
from jaxgemm._base.devices import planning_device
from jaxgemm._base.meshes import explicit_sharding, partitions, varying_over
from jaxgemm._base.precision import is_algorithm, is_full_f32
from jaxgemm._kinds.ragged.product import SIZES
from jaxgemm._ops.operands import multiply_all_operands, put_together
from jaxgemm._ops.quantized import QuantizedOperand, paired, paired_twice
from jaxgemm._ops.ragged import saturated
from jaxgemm._ops.trees import is_quantized
from jaxgemm._primitives.siblings import handing_terms
from jaxgemm._product import steps
from jaxgemm._product.arrays import Labels
from jaxgemm._product.context import Context
from jaxgemm._product.names import Name
from jaxgemm._product.product import Product, Shape
from jaxgemm._product.steps import Addend, Curve, Factor
from jaxgemm._product.steps.alpha import Alpha
from jaxgemm._route.route import router_for

MATRICES = ("a", "b", "up")


@dataclasses.dataclass(frozen=True)
class View:
    """A value of the program, which has these labels once it is reshaped to `shape`."""

    atom: Atom
    labels: Labels
    shape: Shape

    @classmethod
    def of(cls, atom: Atom, labels: Sequence[int]) -> View:
        return cls(atom, tuple(labels), atom.aval.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.atom.aval.dtype

    @property
    def sizes(self) -> dict[int, int]:
        return dict(zip(self.labels, self.shape, strict=True))

    def at(self, atom: Atom) -> View:
        return dataclasses.replace(self, atom=atom)


@dataclasses.dataclass(frozen=True)
class Fusion:
    product: Product  # its settings: the labels and the type are those of the views
    operands: Mapping[str, View]
    result: View
    saved: tuple[View, ...] = ()  # the activation's argument, and `a . up`
    casts: tuple[tuple[str, np.dtype], ...] = ()  # of operands, by role
    negates_bias: bool = False
    saves_signs: bool = False  # only where a ReLU's argument is positive, which its result tells
    presplit: str = ""  # the role of an operand that is split before a loop
    terms: tuple[Atom, ...] = ()  # of that operand

    def replace(self, **changes: Any) -> Fusion:
        return dataclasses.replace(self, **changes)

    def then(self, step: steps.Step, **operands: View) -> Fusion:
        alike = [role for role, view in operands.items() if view.dtype == self.result.dtype]
        product = self.product.then(step).applying_unwidened(alike)
        return self.replace(product=product, operands={**self.operands, **operands})

    @property
    def alpha(self) -> Alpha:
        return next(iter(self.product.steps_of(Alpha)), Alpha())

    @property
    def result_serves_as_saved(self) -> bool:
        return self.saves_signs and [x.dtype for x in self.saved] == [self.result.dtype]

    def with_operands(self, **operands: View) -> Fusion:
        return self.replace(operands={**self.operands, **operands})

    def labelled_product(self) -> Product:
        axes = {role: view.labels for role, view in self.operands.items()}
        product = self.product.keeping(lambda step: step.is_left_with(axes))
        return product.relabelled(axes, self.result.labels)

    def as_step(self, eqn: JaxprEqn) -> Step:
        inputs = [*(view.atom for view in self.operands.values()), *self.terms]
        return Step(eqn, inputs, [view.atom for view in (self.result, *self.saved)], self)


def kernel_takes(product: Product, a: np.dtype, b: np.dtype, result: np.dtype) -> bool:
    """Asks routing, for the card that lowering would plan for."""
    if not (extension.is_built() and all(map(product.takes, product.steps))):
        return False
    product = product.writing(dtype=result)
    operands = {"a": jax.ShapeDtypeStruct((), a), "b": jax.ShapeDtypeStruct((), b)}
    return router_for(product, operands, planning_device(product.options.device)).takes_types()


def bind(fusion: Fusion, values: Sequence[Any], is_used: Callable[[Atom], bool]) -> list[Any]:
    """The values of the result and of each saved view; None for those that nothing uses."""
    saved = _used_saved(fusion, is_used)
    product, operands = _bound(fusion, product_of(fusion, is_used), values[: len(fusion.operands)])
    outer = [name for name in product.names if _suits_result(fusion, name)]
    product = product.naming(name for name in product.names if name not in outer)
    results = _multiplied(fusion, product, operands, values[-1])
    pairs = zip((fusion.result, *saved), results, strict=True)
    outputs = [_output(fusion.result.labels, view, value) for view, value in pairs]
    for name in outer:
        outputs[0] = checkpoint_name(outputs[0], name.text)
    if fusion.result_serves_as_saved:
        return [*outputs, _output(fusion.result.labels, fusion.saved[0], results[0])]
    return outputs + [None] * (len(fusion.saved) - len(saved))


def _multiplied(
    fusion: Fusion, product: Product, operands: Mapping[str, Any], terms: Any
) -> Sequence[jax.Array]:
    def multiply(**own: Any) -> Sequence[jax.Array]:
        return multiply_all_operands(product, {**operands, **own}, _sharding(fusion.result))

    if role := fusion.presplit:
        return handing_terms(lambda x: multiply(**{role: x}), role, operands[role], terms)
    return multiply()


def _suits_result(fusion: Fusion, name: Name) -> bool:
    """Whether the result is no larger than what has the name, and no derivative needs that."""
    product = fusion.product
    learned = [factor for factor in product.steps_of(Factor) if factor.keeps_sum_as]
    is_no_larger = fusion.result.dtype.itemsize <= name.dtype.itemsize
    return is_no_larger and name.follows([*learned, *product.steps_of(Curve)])


def product_of(fusion: Fusion, is_used: Callable[[Atom], bool]) -> Product:
    """With the results that are used, all in one type."""
    saved = _used_saved(fusion, is_used)
    types = {view.dtype for view in (fusion.result, *saved)}
    dtype = types.pop() if len(types) == 1 else dtypes.FLOAT32
    product = fusion.labelled_product().writing(dtype=dtype)
    return product.saving() if saved else product.without_added_results()


def context_of(step: Step) -> Context:
    """Of a fusion for one of JAX's own products, as far as that is known yet."""
    result: Atom = step.eqn.outvars[0]
    return step.fusion.product.context or Context(result.aval.dtype)


def _used_saved(fusion: Fusion, is_used: Callable[[Atom], bool]) -> tuple[View, ...]:
    is_needed = not fusion.result_serves_as_saved and any(is_used(x.atom) for x in fusion.saved)
    return fusion.saved if is_needed else ()


def _bound(
    fusion: Fusion, product: Product, values: Sequence[Any]
) -> tuple[Product, dict[str, Any]]:
    operands = _paired_as_written(product, _operands(fusion, values))
    if product.encoding and any(isinstance(x, QuantizedOperand) for x in operands.values()):
        product, operands = put_together(product, operands)  # it was traced against an array
    if "alpha" in operands and fusion.alpha.value != 1:
        operands["alpha"] *= fusion.alpha.value
        product = product.then(dataclasses.replace(fusion.alpha, value=1))
    return product, operands


def _operands(fusion: Fusion, values: Sequence[Any]) -> dict[str, Any]:
    operands = {}
    for (role, view), value in zip(fusion.operands.items(), values, strict=True):
        if is_quantized(value) and role not in MATRICES:
            value = packed.dequantized(value, f"it is the operand {role} of a product")
        operands[role] = packed.reshaped(value, view.shape)
    for role, dtype in fusion.casts:
        operands[role] = operands[role].astype(dtype)
    if SIZES in operands:
        operands[SIZES] = saturated(operands[SIZES])
    if fusion.negates_bias:
        operands["bias"] = -operands["bias"]
    return operands


def _sharding(result: View) -> Any:
    """That of the result's type. Where it is sharded, a reshape only adds or drops axes of 1."""
    aval = result.atom.aval
    sharding = explicit_sharding(aval)
    if sharding is None or aval.shape == result.shape:
        return sharding
    entries = zip(partitions(sharding.spec, aval.ndim), aval.shape, strict=True)
    kept = (entry for entry, size in entries if size != 1)
    spec = tuple(None if size == 1 else next(kept, None) for size in result.shape)
    return sharding.update(spec=sharding.spec.update(partitions=spec))


def _output(labels: Labels, view: View, value: jax.Array) -> jax.Array:
    """A result with these labels, in the exact type of the value that it stands for."""
    aval = view.atom.aval
    value = lax.transpose(value, [labels.index(label) for label in view.labels])
    if value.shape != view.shape:  # an operand was padded
        value = lax.slice(value, [0] * value.ndim, view.shape)
    value = packed.reshaped(value, aval.shape)
    own = jax.typeof(value)
    if own.dtype != aval.dtype or own.weak_type > aval.weak_type:
        value = lax.convert_element_type(value, aval.dtype)
    if (sharding := explicit_sharding(aval)) is not None and own.sharding != sharding:
        value = jax.reshard(value, sharding)
    return varying_over(value, aval.manual_axis_type.varying)


def _paired_as_written(product: Product, operands: Mapping[str, Any]) -> dict[str, Any]:
    """So that a QuantizedArray means what the traced function saw: an array of its `dtype`.

    A direct call differs: it rounds the values to the other operand's type.
    """
    matrices = {role: operands[role] for role in MATRICES if role in operands}
    if not is_algorithm(product.precision):
        matrices |= _widened(product, matrices)
    pairs = paired_twice(*matrices.values()) if product.gated else paired(*matrices.values())
    widest = max(x.dtype.itemsize for x in pairs.values())
    for role, operand in pairs.items():
        if isinstance(operand, QuantizedOperand) and operand.dtype.itemsize < widest:
            pairs[role] = dataclasses.replace(operand, is_rounded=True)
    return {**operands, **pairs}


def _widened(product: Product, matrices: Mapping[str, Any]) -> dict[str, Any]:
    """The operands that must be f32 arrays, since the kernel for their types is too coarse."""
    quantized = [role for role, x in matrices.items() if is_quantized(x)]
    types = {matrices[role].dtype for role in quantized}
    is_highest = is_full_f32(product.precision, dtypes.FLOAT32, dtypes.FLOAT32)
    if is_highest and len(quantized) == len(matrices) and dtypes.FLOAT32 in types:
        if matrices["a"].code_type not in dtypes.FP8_TYPES:
            return {}
        why = "the fp8 kernels' sums are too short for precision='highest'"
        return {"a": packed.dequantized(matrices["a"], why).astype(dtypes.FLOAT32)}
    # Rounding the weights adds one rounding to a 16-bit result's own, unless an addend cancels.
    if product.dtype != dtypes.FLOAT32 and not (is_highest or product.steps_of(Addend)):
        return {}
    return {
        role: x.astype(dtypes.FLOAT32)
        for role, x in matrices.items()
        if role not in quantized and x.dtype in dtypes.KERNEL_INPUTS and types - {x.dtype}
    }

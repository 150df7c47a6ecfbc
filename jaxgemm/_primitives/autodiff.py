"""Derivative rules. Every tangent and cotangent product is again one of our primitives."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.interpreters import ad
from jax.sharding import NamedSharding

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import explicit_sharding, has_shards
from jaxgemm._base.precision import cotangent_type, once_widened
from jaxgemm._base.tracing import Arrays
from jaxgemm._primitives.primitive import multiply, multiply_all, product_p
from jaxgemm._product import dequantization
from jaxgemm._product.arrays import collapse, convert
from jaxgemm._product.curves import curves_tangent
from jaxgemm._product.product import PARTIAL, Product
from jaxgemm._product.steps import Addend, Curve, Factor, Inputs, Step
from jaxgemm._route.reasons import Dequantizes


def _only(operands: Mapping[str, Any], roles: Iterable[str]) -> dict[str, Any]:
    return {role: operands[role] for role in roles if role in operands}


def _aval(operand: Any) -> ShapedArray:
    return operand.aval if ad.is_undefined_primal(operand) else jax.typeof(operand)


def _wide_type(product: Product, operands: Mapping[str, Any]) -> np.dtype:
    return product.wide_type({role: _aval(operands[role]) for role in ("a", "b")})


def _inputs(product: Product, operands: Mapping[str, Any], like: jax.Array) -> Inputs:
    """For steps that work on values of the result's shape, as `like` is."""
    wide = jax.typeof(like).update(dtype=_wide_type(product, operands))
    return product.inputs(operands, wide)


def _jvp(
    primals: Sequence[jax.Array],
    tangents: Sequence[Any],
    *,
    product: Product,
    out_sharding: NamedSharding | None,
) -> tuple[Arrays, Sequence[Any]]:
    operands = product.named(primals)
    moving = {
        role: tangent
        for role, tangent in product.named(tangents).items()
        if not isinstance(tangent, ad.Zero) and dtypes.is_inexact(tangent.dtype)
    }
    if not moving or not dtypes.is_inexact(product.dtype):
        results = multiply_all(product, operands, out_sharding)
        return results, [_zero_like(result) for result in results]
    kept = [x.keeps_sum_as for x in product.steps_of(Factor) if x.keeps_sum_as and x.role in moving]
    if kept or product.argument_type(operands) != product.dtype:
        return _jvp_of_sum_then_steps(product, operands, moving, kept, out_sharding)

    curves = product.steps_of(Curve)
    needs_saved = not all(curve.reads_result for curve in curves)
    saving = product.saving() if needs_saved else product
    results = multiply_all(saving, operands, out_sharding)
    result, count = results[0], len(product.results)
    if product.gated:
        inner = _branch_tangents(saving.naming(()), operands, moving, result)
    else:
        tangent = _linear_tangent(product.linear(), operands, moving, result, out_sharding)
        inner = [*product.by_branch([tangent])]
    if not curves:
        return results, inner
    outer = curves_tangent(curves, results[1:] if needs_saved else (result,), inner)
    all_tangents = [outer, *(_zero_like(result) if x is None else x for x in inner)]
    return results[:count], all_tangents[:count]


def _jvp_of_sum_then_steps(
    product: Product,
    operands: Mapping[str, jax.Array],
    moving: dict[str, jax.Array],
    kept: Sequence[np.dtype],
    out_sharding: NamedSharding | None,
) -> tuple[Arrays, Arrays]:
    """`kept` are the types in which factors ask for the sum."""
    summed, finish = product.summed(operands), product.finish
    if kept and all(dtype in dtypes.KERNEL_INPUTS for dtype in kept):
        # Recomputed, so that the backward pass keeps that sum, not a wide copy of it.
        summed, finish = summed.writing(dtype=kept[0]), jax.checkpoint(finish, prevent_cse=False)

    def apart(changed: dict[str, jax.Array]) -> Arrays:
        given = {**operands, **changed}
        return finish([multiply(summed, x, out_sharding) for x in product.branches(given)], given)

    return jax.jvp(apart, (_only(operands, moving),), (moving,))


def _zero_like(result: jax.Array) -> ad.Zero:
    return ad.Zero(jax.typeof(result).to_tangent_aval())


def _branch_tangents(
    product: Product,
    operands: Mapping[str, jax.Array],
    moving: Mapping[str, jax.Array],
    result: jax.Array,
) -> list[jax.Array | None]:
    """Of the gate and of `up`; None for one that nothing moves."""
    sharding = explicit_sharding(jax.typeof(result))
    weights = {role: tangent for role, tangent in moving.items() if role != "a"}
    terms = [
        [_linear_tangent(product.linear(), branch, moved, result, sharding)] if moved else []
        for branch, moved in zip(product.branches(operands), product.branches(weights), strict=True)
    ]
    if "a" in moving:
        # What a gated product saves is linear in `a`. As one operation, it is transposed as one.
        _, *saved = multiply_all(product, {**operands, "a": moving["a"]}, sharding)
        terms = [[term, *others] for term, others in zip(saved, terms, strict=True)]
    return [functools.reduce(lax.add, each) if each else None for each in terms]


def _linear_tangent(
    product: Product,
    operands: Mapping[str, jax.Array],
    moving: Mapping[str, jax.Array],
    result: jax.Array,
    out_sharding: NamedSharding | None,
) -> jax.Array:
    # The factors stay inside each term, so that the backward products apply them too.
    scaled = product.scaled()
    factors, quantized = _only(operands, scaled.axes), _quantized_parts(product)
    terms = [
        multiply(scaled, {**factors, role: tangent}, out_sharding)
        for role, tangent in _only(moving, factors).items()
        if not any(role in parts for parts in quantized.values())
    ]
    for role, parts in quantized.items():
        if tangents := _only(moving, parts):
            terms.append(_quantized_term(scaled, factors, role, tangents, out_sharding))
    for step in product.steps_of(Addend):
        if tangents := _only(moving, step.roles):
            # By way of the wide type, in which a cotangent is then summed.
            term = step.tangent(tangents, _inputs(product, operands, result))
            terms.append(convert(term, product.dtype))
    return functools.reduce(lax.add, terms)


def _quantized_parts(product: Product) -> dict[str, tuple[str, ...]]:
    """For each quantized operand, the roles of its codes and its decoders."""
    encoding = product.encoding
    return {role: (role, *encoding.decoders(role)) for role in encoding.roles} if encoding else {}


def _quantized_term(
    product: Product,
    factors: Mapping[str, jax.Array],
    role: str,
    tangents: dict[str, jax.Array],
    out_sharding: NamedSharding | None,
) -> jax.Array:
    """The product with the wide tangent of the array that an operand's codes stand for."""
    assert product.encoding is not None
    scale, wide = product.encoding.scale(role), dequantization.decoded_type(product, factors, role)
    if scale in tangents and factors[scale].dtype == dtypes.E8M0:
        raise TypeError(
            f"The scale of {role} is float8_e8m0fnu, which has neither a sign nor a zero, and so "
            "cannot hold a derivative. Freeze it with jax.lax.stop_gradient, or rebuild the "
            "QuantizedArray with a float32 scale."
        )
    # A weight's gradient is a sum over the batch, and may overflow f16 where the scale's does not.
    dtype = dtypes.FLOAT32 if wide == dtypes.FLOAT16 or product.encoding.has_f32_tangent else wide
    stored = _only(factors, _quantized_parts(product)[role])
    sizes = product.sizes(factors)

    # Recomputed, so that the backward pass keeps the codes, not a wide copy of them.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def decode(changed: dict[str, jax.Array]) -> jax.Array:
        return dequantization.decode(product, {**stored, **changed}, role, sizes, dtype)

    _, tangent = jax.jvp(decode, (_only(stored, tangents),), (tangents,))
    term, operands = dequantization.with_wide_operand(product, factors, role, tangent)
    note = Dequantizes.DERIVATIVE(role)
    return multiply(dataclasses.replace(term, notes=(note,)), operands, out_sharding)


def _transpose(
    cotangents: Sequence[Any], *values: Any, product: Product, out_sharding: NamedSharding | None
) -> list[jax.Array | None]:
    if all(isinstance(cotangent, ad.Zero) for cotangent in cotangents):
        return [None] * len(values)
    operands, cotangent = product.named(values), cotangents[0]
    if not product.is_linear:
        unknown = [role for role, value in operands.items() if ad.is_undefined_primal(value)]
        if not (product.gated and unknown == ["a"] and isinstance(cotangent, ad.Zero)):
            raise NotImplementedError(
                "A product with an activation or a gate is not linear, and cannot be transposed. "
                "Use jax.vjp in place of jax.linear_transpose."
            )
        return [_shared_cotangent(product, operands, cotangents[1:]), *[None] * (len(values) - 1)]
    for parts in _quantized_parts(product).values():
        for role, value in _only(operands, parts).items():
            if ad.is_undefined_primal(value):
                raise NotImplementedError(
                    f"A product cannot be transposed with respect to {role}, which is part of a "
                    "QuantizedArray. Use jax.vjp in place of jax.linear_transpose."
                )
    steps = {role: step for step in product.steps for role in step.roles}

    def rule(role: str) -> jax.Array | None:
        if role in steps:
            return _step_cotangent(product, steps[role], operands, role, cotangent)
        return matrix_cotangent(product, operands, role, cotangent)

    return [rule(role) if ad.is_undefined_primal(x) else None for role, x in operands.items()]


def _shared_cotangent(
    product: Product, operands: Mapping[str, Any], cotangents: Sequence[Any]
) -> jax.Array:
    """Of a gated product's `a`, from those of the gate and `up`. One product adds the other."""
    target = operands["a"].aval
    sharding = explicit_sharding(target)
    parts = [
        _backward_product(product.linear(), branch, "a", cotangent)
        for branch, cotangent in zip(product.branches(operands), cotangents, strict=True)
        if not isinstance(cotangent, ad.Zero)
    ]
    if len(parts) == 1 or (sharding is not None and sharding.spec.unreduced):
        return functools.reduce(lax.add, (multiply(*part, sharding) for part in parts))
    (first, first_factors), (second, factors) = parts
    if has_shards(target.sharding.mesh) and first.exchanged_type(first_factors) is None:
        # With no rounding between them, XLA may merge the two sums over devices into one.
        first = first.summed(first_factors)
    adding, partial = second.continued(), multiply(first, first_factors, sharding)
    assert adding is not None
    return multiply(adding, {**factors, PARTIAL: partial}, sharding)


@functools.singledispatch
def matrix_cotangent(
    product: Product, operands: Mapping[str, Any], role: str, cotangent: jax.Array
) -> jax.Array | None:
    """Of `a` or `b`."""
    backward, factors = _backward_product(product, operands, role, cotangent)
    return multiply(backward, factors, explicit_sharding(operands[role].aval))


def _backward_product(
    product: Product, operands: Mapping[str, Any], role: str, cotangent: jax.Array
) -> tuple[Product, dict[str, jax.Array]]:
    target = operands[role].aval
    scaled, cotangent = _with_early_factors(product, operands, role, cotangent)
    factors = _only(operands, scaled.axes)
    factors[role] = convert(cotangent, _cotangent_type(product, operands, cotangent.dtype))
    backward = _turned(scaled, role)
    if not dtypes.is_narrow(factors[role].dtype):
        backward, factors = dequantization.with_wide_operand(backward, factors, role, factors[role])
    if (encoding := backward.encoding) and factors[role].dtype == dtypes.FLOAT32:
        # The codes stand for the same values as they did against the operand itself.
        avals = {x: _aval(operands[x]) for x in ("a", "b")}
        if dequantization.decoded_type(product, avals, encoding.narrow_role) == dtypes.BFLOAT16:
            encoding = dataclasses.replace(encoding, rounded_to=dtypes.BFLOAT16)
    context = product.context and product.context.turned(role, target.dtype)
    backward = dataclasses.replace(backward, encoding=encoding, notes=(), context=context)
    return backward.writing(dtype=target.dtype, finished_as=None), factors


def _turned(product: Product, role: str) -> Product:
    """The cotangent takes the operand's place, and the operand's labels become the result's."""
    return product.relabelled({**product.axes, role: product.result}, result=product.axes[role])


def _with_early_factors(
    product: Product, operands: Mapping[str, Any], role: str, cotangent: jax.Array
) -> tuple[Product, jax.Array]:
    """The factors that the backward product applies, and the cotangent times the others.

    Those vary along an axis that it sums over, or its kernels do not take them. They come before
    the rounding of the program's own cast.
    """
    scaled, axes, rounded = product.scaled(), product.axes, product.output.finished_as

    def stays(step: Factor) -> bool:
        is_kept = set(axes.get(step.role, ())) <= set(axes[role])
        return is_kept and _turned(product.bare(product.dtype), role).takes(step)

    def times(value: jax.Array, step: Factor) -> jax.Array:
        inputs = _inputs(product, operands, value)
        return step.apply(convert(value, inputs.wide.dtype), inputs)

    early = [step for step in scaled.steps_of(Factor) if not stays(step)]
    mapped = [step for step in early if step.scalars and axes.get(step.role)]
    if scaled.steps and product.exchange and product.exchange.dtype == dtypes.FLOAT16:
        # Devices add up the sum before its factors, and without them it may not fit f16.
        early, mapped, rounded = scaled.steps_of(Factor), [], dtypes.FLOAT16
    elif rounded == dtypes.FLOAT16 and (cotangent.dtype != dtypes.FLOAT16 or early != mapped):
        early, mapped = scaled.steps_of(Factor), []  # it may fit f16 only with all of them
    if cotangent.dtype == operands[role].aval.dtype == dtypes.BFLOAT16:
        rounded = rounded or dtypes.BFLOAT16  # as the gradient will be, and it takes one product
    cotangent = functools.reduce(times, (step for step in early if step not in mapped), cotangent)
    cotangent = cotangent if rounded is None else convert(cotangent, rounded)
    # `vmap` adds no rounding to a scalar's.
    cotangent = functools.reduce(times, mapped, cotangent)
    return scaled.keeping(lambda step: step not in early), cotangent


def _cotangent_type(product: Product, operands: Mapping[str, Any], own: np.dtype) -> np.dtype:
    avals = {role: _aval(operands[role]) for role in ("a", "b")}
    if product.encoding is None:
        return cotangent_type(avals["a"].dtype, avals["b"].dtype, own, product.precision)
    wide = dequantization.decoded_type(product, avals, product.encoding.roles[0])
    if dtypes.is_narrow(own):
        return wide
    return cotangent_type(wide, wide, own, once_widened(product.precision))


def _step_cotangent(
    product: Product, step: Step, operands: Mapping[str, Any], role: str, cotangent: jax.Array
) -> jax.Array:
    inputs = _inputs(product, operands, cotangent)
    wide = inputs.wide.dtype
    if isinstance(step, Addend):
        weighted = step.cotangent(role, convert(cotangent, wide), inputs)
    else:
        others = product.scaled().keeping(lambda other: other != step).writing(dtype=wide)
        total = multiply(others, operands, explicit_sharding(inputs.wide))
        weighted = total * convert(cotangent, wide)
    return collapse(weighted, product.axes[role], operands[role].aval)


ad.primitive_jvps[product_p] = _jvp
ad.primitive_transposes[product_p] = _transpose

"""A product as the planner and the handlers take it. Only this module knows that format.

_native.pyi describes it.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import mlir

from jaxgemm._base.extension import native
from jaxgemm._base.tracing import Arrays, Shape, compiled_primitive
from jaxgemm._product.arrays import Labels
from jaxgemm._product.encoding import TWINS
from jaxgemm._product.product import GROUPING, Product
from jaxgemm._route.exactness import followed_precision

if TYPE_CHECKING:
    from jaxgemm._native import Device, Plan

Types = Mapping[str, Any]  # for each role, anything with a `.shape` and a `.dtype`

INDEX = "index"  # of the layer, where some operands are stacks
PRESPLIT = "presplit"  # the terms of an operand of full f32, where another call has made them
_SCALARS = {"alpha": 1, "beta": 0}  # which the planner does not take
_NO_STEPS = {**_SCALARS, "activation": "", "gated": False, "saves": False}
_STAND_IN_SIZE = 128  # for a symbolic one


@dataclasses.dataclass(frozen=True)
class Stacks:
    """The operands that a kernel is given as whole stacks of layers."""

    roles: tuple[str, ...] = ()
    length: int = 0

    def shape(self, role: str, own: Shape) -> Shape:
        return (self.length, *own) if role in self.roles else own

    def labels(self, role: str, own: Labels) -> Labels:
        return (native().STACK_LABEL, *own) if role in self.roles else own


NO_STACKS = Stacks()


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    target: str
    plan: Plan  # with no kernel, if none can run it
    roles: tuple[str, ...]  # of its operands, in order
    results: tuple[ShapedArray, ...]
    product_attributes: Mapping[str, Any] | None
    attributes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    share: float = 1  # of the GPU
    stacks: Stacks = NO_STACKS  # of which `INDEX` picks a layer
    presplit: str = ""  # the role whose terms it reads from `PRESPLIT`

    @property
    def is_fast(self) -> bool:
        return self.plan.kernel not in ("", native().REFERENCE_KERNEL)

    @property
    def multiply_adds(self) -> int:
        return self.plan.m * self.plan.n * self.plan.k * self.plan.batch

    @property
    def time(self) -> float:
        """The planner's estimate, in microseconds."""
        return self.plan.estimates[self.plan.kernel]


def bytes_of(array: Any) -> float:
    """With symbolic sizes as the planner has them."""
    sizes = (size if isinstance(size, int) else _STAND_IN_SIZE for size in array.shape)
    return math.prod(sizes) * jax.dtypes.itemsize_bits(array.dtype) / 8


def planned_sizes(product: Product, types: Types) -> dict[int, int]:
    """Symbolic sizes still show what to transpose, but not how much workspace to set aside."""
    sizes = product.sizes(types)
    return {x: size if isinstance(size, int) else _STAND_IN_SIZE for x, size in sizes.items()}


def dense_call(
    product: Product,
    types: Types,
    device: Device,
    share: float = 1,
    stacks: Stacks = NO_STACKS,
    presplit: str = "",
) -> Call:
    """It takes the terms of the `presplit` role only if its plan reads them."""
    sizes = planned_sizes(product, types)
    buffers = _buffers(product, types, sizes, stacks)
    if stacks.roles:
        buffers[INDEX] = "int32", (), ()
    has_workspace = share == 1 and product.is_static(types)
    plan, attributes = _planned(
        product,
        buffers,
        product.result_sizes(sizes),
        _settings(product, types, share),
        device=device,
        workspace_bytes=None if has_workspace else 0,
        presplit=presplit,
    )
    roles, results = (
        _in_order([*product.axes, *buffers]),
        _results(product, product.result_shape(types)),
    )
    call = Call("jaxgemm_gemm", plan, roles, results, attributes, share=share, stacks=stacks)
    if not plan.presplit_bytes:
        return call
    attributes = {**attributes, PRESPLIT: presplit}
    return dataclasses.replace(
        call, roles=(*roles, PRESPLIT), product_attributes=attributes, presplit=presplit
    )


def grouped_call(grouped: Any, types: Types, device: Device) -> Call:
    """Of a folded ragged product."""
    product, (sizes_role, offset_role) = grouped.layer, GROUPING
    if grouped.ragged == "depth":
        product = product.relabelled(product.axes, result=(-1, *product.result))
    layers = {role: grouped.layer_type(role, types[role]) for role in product.axes}
    stacks, shape = Stacks(grouped.stacked, types["b"].shape[0]), grouped.result_shape(types)
    plan, attributes = _planned(
        product,
        _buffers(product, layers, product.sizes(layers), stacks),
        shape,
        _settings(product, layers, share=1),
        device=device,
        grouping=native().Grouping(grouped.ragged, *types[sizes_role].shape, grouped.groups),
    )
    own = {"has_offset": offset_role in types, "groups": grouped.groups, "ragged": grouped.ragged}
    return Call(
        "jaxgemm_grouped", plan, _in_order(types), _results(product, shape), attributes, own
    )


def conv_call(conv: Any, types: Types, device: Device) -> Call:
    window = {
        "strides": [axis.stride for axis in conv.window],
        "input_dilation": [axis.input_dilation for axis in conv.window],
        "tap_dilation": [axis.tap_dilation for axis in conv.window],
        "padding": [axis.padding for axis in conv.window],
        "flips": conv.flips,
        "contracts_last": conv.contracts_last,
    }
    result, kernel = ShapedArray(conv.result_shape(types), conv.dtype), conv.options.kernel or ""
    arrays = {"x": types["a"], "w": types["b"], "y": result}
    plan = native().plan_conv(
        **{name: native().Operand(x.dtype.name, x.shape, range(4)) for name, x in arrays.items()},
        window=native().Window(**window),
        device=device,
        kernel=kernel,
    )
    return Call("jaxgemm_conv", plan, ("a", "b"), (result,), None, {**window, "kernel": kernel})


_Buffer = tuple[str, Sequence[int], Labels]  # its type, shape and labels


def _in_order(roles: Container[str]) -> tuple[str, ...]:
    return tuple(role for role in (*native().ROLES, *TWINS, *GROUPING) if role in roles)


def _results(product: Product, shape: Shape) -> tuple[ShapedArray, ...]:
    return tuple(x.type_beside(ShapedArray(shape, product.dtype)) for x in product.results)


def _buffers(
    product: Product, types: Types, sizes: Mapping[int, int], stacks: Stacks
) -> dict[str, _Buffer]:
    """A twin needs no description of its own."""
    return {
        role: (
            types[role].dtype.name,
            stacks.shape(role, product.buffer_shape(role, sizes)),
            stacks.labels(role, labels),
        )
        for role, labels in product.labels
        if role not in TWINS
    }


def _settings(product: Product, types: Types, share: float) -> dict[str, Any]:
    encoding, options = product.encoding, product.options
    labels = range(product.rank + len(product.contracted))
    settings = {
        "blocks": [encoding.block(label) for label in labels] if encoding else [],
        "packed_label": -1,
        "packed_type": "",
        **_NO_STEPS,
        "precision": followed_precision(product, types),
        "kernel": options.kernel or "",
        "split_k": options.split_k or 0,
        "batch_invariant": options.batch_invariant,
        "share": float(share),
    }
    for step in product.steps:
        settings |= step.attributes()
    if encoding and encoding.packed_label is not None:
        settings["packed_label"] = encoding.packed_label
        settings["packed_type"] = encoding.code_type(encoding.narrow_role).name
    return settings


def _planned(
    product: Product,
    buffers: Mapping[str, _Buffer],
    shape: Sequence[int],
    settings: Mapping[str, Any],
    **others: Any,
) -> tuple[Plan, dict[str, Any]]:
    """The planner's answer for a result of that shape, and the same product for the handler."""
    result = native().Operand(product.dtype.name, shape, product.result)
    operands = {role: native().Operand(*buffer) for role, buffer in buffers.items()}
    planned = {name: value for name, value in settings.items() if name not in _SCALARS}
    attributes = {**settings, **{name: float(settings[name]) for name in _SCALARS}}
    for role, (_, _, labels) in buffers.items():
        attributes |= {f"has_{role}": True, f"{role}_axes": labels}
    return native().plan(d=result, **operands, **planned, **others), attributes


def _as_attribute(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _as_attribute(each) for name, each in value.items()}
    if isinstance(value, bool | str):
        return value
    return np.asarray(value, np.float64 if isinstance(value, float) else np.int64)[()]


def lower_calls(ctx: mlir.LoweringRuleContext, *values: Any, calls: Sequence[Call]) -> Any:
    """One FFI call, of one product or of several that run side by side."""
    first, count = calls[0], len(ctx.avals_out)
    described = [call.product_attributes for call in calls if call.product_attributes]
    attributes = {**first.attributes, **{f"product{i}": x for i, x in enumerate(described)}}
    if size := first.plan.workspace_bytes:  # only a lone product has one
        ctx = ctx.replace(avals_out=[*ctx.avals_out, ShapedArray((size,), np.dtype(np.uint8))])
    return jax.ffi.ffi_lowering(first.target)(ctx, *values, **_as_attribute(attributes))[:count]


def lower_presplitting(ctx: mlir.LoweringRuleContext, x: Any) -> Any:
    return jax.ffi.ffi_lowering("jaxgemm_presplit")(ctx, x)


def bind_calls(calls: Sequence[Call], operands: Sequence[Mapping[str, jax.Array]]) -> Arrays:
    """`lower_calls`, for a function that is being traced in order to lower it."""
    values = [own[role] for call, own in zip(calls, operands, strict=True) for role in call.roles]
    return tuple(_calls_p.bind(*values, calls=tuple(calls)))


# `jax.ffi.ffi_call` takes no arrays within a dictionary of attributes.
_calls_p = compiled_primitive("jaxgemm_call")
_calls_p.def_abstract_eval(lambda *_, calls: [x for call in calls for x in call.results])
mlir.register_lowering(_calls_p, lower_calls)

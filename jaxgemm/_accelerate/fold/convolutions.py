"""Gives each of JAX's convolutions to the kernels, or says why XLA keeps it."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from jax.extend.core import JaxprEqn

from jaxgemm._accelerate.graph import Graph, Step
from jaxgemm._base import extension
from jaxgemm._base.devices import planning_device
from jaxgemm._base.meshes import explicit_sharding
from jaxgemm._base.options import Options
from jaxgemm._kinds.conv.equations import convolution_of, why_no_kernel_has_its_form
from jaxgemm._kinds.conv.product import Convolution
from jaxgemm._kinds.conv.reference import LAX_P, Fallback, fallback_p
from jaxgemm._primitives.primitive import product_p
from jaxgemm._route.reasons import Choice, Lack, Reason
from jaxgemm._route.route import router_for

CHWN = (3, 0, 1, 2)  # a filter gradient reads two NHWC arrays so, as it sums over the batch
_PANEL = 64  # channels
_FEWEST_PIXELS = 6000  # about the fewest that are measured


def routed(graph: Graph, options: Mapping[Step, Options]) -> tuple[Graph, dict[JaxprEqn, Reason]]:
    """Of those that have `options`. It also says why each that is left is."""
    found = {x: _routed(graph, x, own) for x, own in options.items() if x.eqn.primitive is LAX_P}
    taken = {step: new for step, new in found.items() if isinstance(new, Step)}
    reasons = {step.eqn: why for step, why in found.items() if isinstance(why, Reason)}
    return graph.with_steps([taken.get(x, x) for x in graph.steps]) if taken else graph, reasons


def _routed(graph: Graph, step: Step, options: Options) -> Step | Reason:
    numbers = step.params["dimension_numbers"]
    if numbers.lhs_spec == numbers.rhs_spec == CHWN:
        return Choice.FILTER_GRADIENT()
    if reason := why_no_kernel_has_its_form(step.params):
        refusing = {**step.params, "fallback": Fallback(reason, options)}
        return (
            _with_equation(step, fallback_p, refusing) if options.demand_for_kernels() else reason
        )

    source, flips = _with_filter_in_place(graph, step)
    product = dataclasses.replace(convolution_of(source.eqn, flips), options=options)
    operands = product.named(atom.aval for atom in source.inputs)
    if not options.demand_for_kernels() and (reason := _why_no_kernel_takes(product, operands)):
        return reason
    if not (options.prefers_kernels or beats_cudnn(_class_of(product, operands))):
        return Choice.CUDNN_IS_FASTER()
    sharding = explicit_sharding(step.outputs[0].aval)
    return _with_equation(source, product_p, {"product": product, "out_sharding": sharding})


def _with_equation(step: Step, primitive: Any, params: dict[str, Any]) -> Step:
    return dataclasses.replace(step, eqn=step.eqn.replace(primitive=primitive, params=params))


def _with_filter_in_place(graph: Graph, step: Step) -> tuple[Step, bool]:
    """From as far before the filter's reversals and transposes as the kernels can read it.

    The flag says whether its taps are then to be taken in reverse.
    """
    (x, w), numbers = step.inputs, step.params["dimension_numbers"]
    found, reversed_axes = (step, False), set[int]()
    for source in itertools.takewhile(lambda x: x.name in ("rev", "transpose"), graph.lineage(w)):
        w, spec = source.inputs[0], numbers.rhs_spec
        if source.name == "rev":
            reversed_axes ^= {spec.index(axis) for axis in source.params["dimensions"]}
        else:
            numbers = numbers._replace(
                rhs_spec=tuple(source.params["permutation"][i] for i in spec)
            )
        params = {**step.params, "dimension_numbers": numbers}
        if reversed_axes in (set(), {2, 3}) and not why_no_kernel_has_its_form(params):
            found = Step(step.eqn.replace(params=params), (x, w), step.outputs), bool(reversed_axes)
    return found


def _why_no_kernel_takes(product: Convolution, operands: dict[str, Any]) -> Reason | None:
    if not extension.is_built():
        return Lack.EXTENSION()
    return router_for(product, operands, planning_device(product.options.device)).obstacle()


def _class_of(product: Convolution, operands: dict[str, Any]) -> ConvClass:
    strides = tuple(axis.stride for axis in product.window)
    spacing = tuple(axis.input_dilation for axis in product.window)
    *pixels, features = product.result_shape(operands)
    return ConvClass(
        taps=operands["b"].shape[:2],
        strides=spacing if max(spacing) > 1 else strides,
        channels_read=operands["a"].shape[3],
        channels_written=features,
        pixels=math.prod(pixels),
    )


class ConvClass(NamedTuple):
    """A transposed convolution counts as a data gradient, which is the same work."""

    taps: tuple[int, ...]  # along H and W
    strides: tuple[int, ...]  # of a data gradient, those of its forward convolution
    channels_read: int  # of a data gradient, those of `dy`
    channels_written: int
    pixels: int  # of the result, in all its images


def beats_cudnn(conv: ConvClass) -> bool:
    """By a margin, since cuDNN can fuse a bias and a ReLU. See ResNet-50 in docs/results.md."""
    channels = conv.channels_read, conv.channels_written
    has_whole_panels = all(count >= 2 * _PANEL and count % _PANEL == 0 for count in channels)
    is_usual_window = conv.taps == (3, 3) and max(conv.strides) <= 2
    return has_whole_panels and is_usual_window and conv.pixels >= _FEWEST_PIXELS

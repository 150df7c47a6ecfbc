"""An equation of `lax.conv_general_dilated_p` as a convolution of ours."""

import operator
from collections.abc import Mapping
from typing import Any

import jax
from jax import lax
from jax.extend.core import JaxprEqn

from jaxgemm._base.meshes import explicit_sharding
from jaxgemm._base.options import current_options
from jaxgemm._kinds.conv.product import HWIO, HWOI, NHWC, Axis, Convolution
from jaxgemm._kinds.conv.reference import Fallback
from jaxgemm._primitives.primitive import multiply
from jaxgemm._product.exchange import Exchange
from jaxgemm._route.reasons import Lack, Reason

_STEPS = ("window_strides", "lhs_dilation", "rhs_dilation")


def convolve_equation(eqn: JaxprEqn, lhs: jax.Array, rhs: jax.Array) -> jax.Array:
    """The equation's result for these operands, under the current options."""
    if reason := why_no_kernel_has_its_form(eqn.params):
        return Fallback(reason, current_options()).convolve(lhs, rhs, eqn.params)
    result: Any = eqn.outvars[0].aval
    return multiply(convolution_of(eqn), {"a": lhs, "b": rhs}, explicit_sharding(result))


def why_no_kernel_has_its_form(params: Mapping[str, Any]) -> Reason | None:
    """Whatever its types, its sizes and the GPU."""
    numbers = params["dimension_numbers"]
    if (rank := len(numbers.lhs_spec) - 2) != 2:
        return Lack.CONV_RANK(rank)
    for name in ("feature_group_count", "batch_group_count"):
        if params[name] != 1:
            return Lack.CONV_GROUPS(name, params[name])
    x, w, y = _with_h_first(numbers)
    if (x, y) != (NHWC, NHWC) or w not in (HWIO, HWOI):
        return Lack.CONV_LAYOUT(_spelled(x, "NC"), _spelled(w, "OI"), _spelled(y, "NC"))
    for name in _STEPS:  # JAX leaves these for XLA to refuse
        if [hasattr(step, "__index__") and step > 0 for step in params[name]] != [True, True]:
            return Lack.CONV_STEPS(name, params[name])
    return None


def convolution_of(eqn: JaxprEqn, flips: bool = False) -> Convolution:
    """Of an equation that has the kernels' form. With `flips`, the taps are taken in reverse."""
    params, numbers = eqn.params, eqn.params["dimension_numbers"]
    result: Any = eqn.outvars[0].aval

    def axis(position: int) -> Axis:
        index = numbers.lhs_spec.index(position) - 2
        stride, inputs, taps = (operator.index(params[name][index]) for name in _STEPS)
        before, length = params["padding"][index][0], result.shape[position]
        return Axis(stride, inputs, taps, _as_python(before), _as_python(length))

    return Convolution.of(
        window=(axis(1), axis(2)),
        flips=flips,
        contracts_last=_with_h_first(numbers)[1] == HWOI,
        dtype=result.dtype,
        precision=params["precision"],
        options=current_options(),
        exchange=Exchange(result.dtype),
    )


def _as_python(size: Any) -> Any:
    return size if jax.export.is_symbolic_dim(size) else operator.index(size)


def _with_h_first(numbers: lax.ConvDimensionNumbers) -> list[tuple[int, ...]]:
    """With the two spatial axes in the order in which the input has them."""
    step = 1 if numbers.lhs_spec[2] < numbers.lhs_spec[3] else -1
    return [(*spec[:2], *spec[2:][::step]) for spec in numbers]


def _spelled(spec: tuple[int, ...], leading: str) -> str:
    return "".join(letter for _, letter in sorted(zip(spec, f"{leading}HW", strict=True)))

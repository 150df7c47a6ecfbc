"""What a convolution computes, apart from its operands' values and sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.sharding import NamedSharding

from jaxgemm._product.arrays import Labels, Result
from jaxgemm._product.product import Product
from jaxgemm._product.steps import Step

N, P, Q, O, H, W, C, R, S = range(9)  # noqa: E741
NHWC, HWIO, HWOI = (0, 3, 1, 2), (3, 2, 0, 1), (2, 3, 0, 1)  # as in `lax.ConvDimensionNumbers`


def dilated(size: int, dilation: int) -> int:
    """The length of `size` elements that lie `dilation` apart."""
    return jax.core.max_dim(0, (size - 1) * dilation + 1)


class Axis(NamedTuple):
    """Where the taps of a filter meet the input, along one spatial axis.

    Tap `r` of result `p` reads `(p * stride + r * tap_dilation - padding) / input_dilation`.
    """

    stride: int
    input_dilation: int
    tap_dilation: int
    padding: int  # before the input
    length: int  # of the result, which stands for the padding after the input

    def transposed(self, size: int, taps: int) -> Axis:
        """From the result back to an input of that size, with the taps in reverse."""
        padding = dilated(taps, self.tap_dilation) - 1 - self.padding
        return Axis(self.input_dilation, self.stride, self.tap_dilation, padding, size)

    def least_padding_after(self, size: int, taps: int) -> int:
        reach = (self.length - 1) * self.stride + dilated(taps, self.tap_dilation)
        return reach - self.padding - dilated(size, self.input_dilation)

    def padding_pair(self, size: int, taps: int) -> tuple[int, int]:
        """Of those that give this length, the most even, as cuDNN copies the input otherwise."""
        least = self.least_padding_after(size, taps)
        spare = jax.core.min_dim(jax.core.max_dim(self.padding - least, 0), self.stride - 1)
        return self.padding, least + spare


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Convolution(Product):
    """The input `a`, `[N, H, W, C]`, and a filter `b` give `[N, P, Q, O]`.

    N, C and O behave as in a dense product, so it is split over devices by the same rules.
    """

    window: tuple[Axis, ...]  # along H, then W
    flips: bool  # whether the filter's taps are taken in reverse

    @classmethod
    def of(cls, *, contracts_last: bool, dtype: np.dtype, **fields: Any) -> Convolution:
        """The filter is `[R, S, C, O]`, or `[R, S, O, C]` if it contracts its last axis."""
        return cls(_labels(contracts_last), Result((N, P, Q, O), dtype), **fields)

    @property
    def contracts_last(self) -> bool:
        return self.axes["b"][-1] == C

    @property
    def contracted(self) -> Labels:
        return (C,)

    def takes(self, step: Step) -> bool:
        return False

    def sizes(self, operands: Mapping[str, Any]) -> dict[int, int]:
        return {**super().sizes(operands), P: self.window[0].length, Q: self.window[1].length}

    def can_split(self, label: int, size: int, shards: int) -> bool:
        return shards == 1 or label in (N, C, O)

    def is_empty(self, operands: Mapping[str, Any]) -> bool:
        return 0 in self.sizes(operands).values()

    def along_axes(self, operands: Mapping[str, Any]) -> list[tuple[Axis, int, int]]:
        """Each spatial axis, with the input's size and the filter's taps there."""
        sizes, taps = operands["a"].shape[1:3], operands["b"].shape[:2]
        return list(zip(self.window, sizes, taps, strict=True))

    def transposed(self, operands: Mapping[str, Any]) -> Convolution:
        """From the result's cotangent to the input's, by the same filter."""
        return dataclasses.replace(
            self,
            labels=_labels(not self.contracts_last),
            window=tuple(axis.transposed(*rest) for axis, *rest in self.along_axes(operands)),
            flips=not self.flips,
        )

    def output_type(
        self, avals: Mapping[str, ShapedArray], out_sharding: NamedSharding | None
    ) -> ShapedArray:
        """`out_sharding` is given wherever the mesh has Explicit axes."""
        x, w = avals["a"], avals["b"]
        placed = w if x.sharding.mesh.empty else x
        return x.update(
            shape=self.result_shape(avals),
            dtype=self.dtype,
            weak_type=x.weak_type and w.weak_type,
            sharding=out_sharding or placed.sharding.update(spec=jax.P()),
        )

    def as_lax(
        self, operands: Mapping[str, Any], out_sharding: Any
    ) -> tuple[Primitive, dict[str, Any]]:
        return lax.conv_general_dilated_p, self.lax_params(operands, out_sharding)

    def lax_params(self, operands: Mapping[str, Any], out_sharding: Any) -> dict[str, Any]:
        """Those of `lax.conv_general_dilated_p`, for a filter that is already flipped."""
        layout = HWOI if self.contracts_last else HWIO
        return {
            "window_strides": tuple(axis.stride for axis in self.window),
            "padding": tuple(axis.padding_pair(*rest) for axis, *rest in self.along_axes(operands)),
            "lhs_dilation": tuple(axis.input_dilation for axis in self.window),
            "rhs_dilation": tuple(axis.tap_dilation for axis in self.window),
            "dimension_numbers": lax.ConvDimensionNumbers(NHWC, layout, NHWC),
            "feature_group_count": 1,
            "batch_group_count": 1,
            "precision": self.precision,
            "preferred_element_type": self.dtype,
            "out_sharding": out_sharding,
        }

    def _letters(self) -> dict[int, str]:
        return dict(enumerate("npqohwcrs"))

    def __repr__(self) -> str:
        return f"{super().__repr__()} window={self.window} flips={self.flips}"


def _labels(contracts_last: bool) -> tuple[tuple[str, Labels], ...]:
    return ("a", (N, H, W, C)), ("b", (R, S, O, C) if contracts_last else (R, S, C, O))

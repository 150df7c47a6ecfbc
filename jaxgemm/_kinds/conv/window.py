"""Where the taps of a filter meet the input, along one spatial axis."""

from __future__ import annotations

from typing import NamedTuple

import jax


def dilated(size: int, dilation: int) -> int:
    """The length of `size` elements that lie `dilation` apart."""
    return jax.core.max_dim(0, (size - 1) * dilation + 1)


class Axis(NamedTuple):
    """Tap `r` of result `p` reads `(p * stride + r * tap_dilation - padding) / input_dilation`."""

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

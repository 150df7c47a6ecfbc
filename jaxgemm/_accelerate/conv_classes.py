"""The classes of convolution that `accelerate` takes from cuDNN."""

from typing import NamedTuple


class ConvClass(NamedTuple):
    is_data_gradient: bool  # or a transposed convolution, which is the same work
    taps: tuple[int, ...]  # along H and W
    strides: tuple[int, ...]  # of a data gradient, those of its forward convolution
    channels_read: int  # of a data gradient, those of `dy`
    channels_written: int
    pixels: int  # of the result, in all its images


def beats_cudnn(conv: ConvClass) -> bool:
    is_aligned = all(x >= 64 and x % 8 == 0 for x in (conv.channels_read, conv.channels_written))
    return is_aligned and (conv.is_data_gradient or conv.taps != (1, 1))

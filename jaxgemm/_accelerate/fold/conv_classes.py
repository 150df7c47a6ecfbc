"""The classes of convolution that `accelerate` takes from cuDNN."""

from typing import NamedTuple

_PANEL = 64  # channels
_FEWEST_PIXELS = 6000  # about the fewest that are measured


class ConvClass(NamedTuple):
    """A transposed convolution counts as a data gradient, which is the same work."""

    taps: tuple[int, ...]  # along H and W
    strides: tuple[int, ...]  # of a data gradient, those of its forward convolution
    channels_read: int  # of a data gradient, those of `dy`
    channels_written: int
    pixels: int  # of the result, in all its images


def beats_cudnn(conv: ConvClass) -> bool:
    """By a margin, since cuDNN can fuse a bias and a ReLU. See ResNet-50 in docs/performance.md."""
    channels = conv.channels_read, conv.channels_written
    has_whole_panels = all(count >= 2 * _PANEL and count % _PANEL == 0 for count in channels)
    is_usual_window = conv.taps == (3, 3) and max(conv.strides) <= 2
    return has_whole_panels and is_usual_window and conv.pixels >= _FEWEST_PIXELS

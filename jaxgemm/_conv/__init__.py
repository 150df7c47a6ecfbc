"""`conv_general_dilated` and `conv_dgrad`.

api        the public functions
arguments  the checks of `conv_dgrad`
equations  one of JAX's convolutions as ours
window     where the taps of a filter meet the input, along one axis
product    what a convolution computes, as labelled axes
primitive  the primitive that users' programs hold, and its vmap and remat rules
autodiff   its transposes (with bilinear)
lowering   the per-device primitive, and the FFI call
routing    which kernel runs a convolution, or why XLA does
fallback   the primitive for those that have no kernel on any GPU, with the reason
xla_ops    a convolution on XLA's own op
"""

from jaxgemm._conv import autodiff, lowering  # noqa: F401
from jaxgemm._conv.api import conv_dgrad, conv_general_dilated

__all__ = ["conv_dgrad", "conv_general_dilated"]

"""Convolutions.

equations  one of JAX's convolutions as ours
window     where the taps of a filter meet the input, along one axis
product    what a convolution computes, as labelled axes
primitive  the primitive that users' programs hold, and its vmap and remat rules
autodiff   its transposes (with bilinear)
routing    which kernel runs a convolution, or why XLA does
fallback   the primitive for those that have no kernel on any GPU, with the reason
xla_ops    a convolution on XLA's own op
"""

from jaxgemm._kinds.conv import autodiff, routing  # noqa: F401

"""`ragged_dot` and `ragged_dot_general`, built on the dense products' labels and rules.

api           the public functions
arguments     their checks, by JAX itself where it has them, and sizes as int32
product       what a ragged product computes, as labelled axes
construction  a product from JAX's dimension numbers
edges         where each group's rows start and end, on XLA's ops
primitive     the primitive that users' programs hold, and its rules
lowering      the per-device primitive
routing       which kernel runs a product, or why XLA does
widening      the narrow operands that XLA widens first
sorting       the rows of a batch in the order of their layers, where segments do not suit
folding       any labels as the matrices, stack and segments that the handler takes
handler       that folded product as an FFI call, and its plan
xla_ops       the same on XLA's own ops
"""

from jaxgemm._ragged import lowering  # noqa: F401
from jaxgemm._ragged.api import ragged_dot, ragged_dot_general

__all__ = ["ragged_dot", "ragged_dot_general"]

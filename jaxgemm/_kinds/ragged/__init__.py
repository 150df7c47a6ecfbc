"""Ragged products, built on the dense products' labels and rules.

product       what a ragged product computes, as labelled axes
construction  a product from JAX's dimension numbers
edges         where each group's rows start and end, on XLA's ops
primitive     the primitive that users' programs hold, and its rules
routing       which kernel runs a product, or why XLA does
sorting       the rows of a batch in the order of their layers, where segments do not suit
folding       any labels as the matrices, stack and segments that the handler takes
xla_ops       the same on XLA's own ops
"""

from jaxgemm._kinds.ragged import primitive, routing, xla_ops  # noqa: F401

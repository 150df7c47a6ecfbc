"""The JAX primitives behind the public functions.

product      what a product computes, as labelled axes
encoding     how a quantized operand is stored, by label
outer        the two primitives that users' programs hold: types and binding
autodiff     their JVP and transpose rules
batching     their vmap rule
lowering     XLA's ops, or the per-device primitive on each shard (see sharding/)
per_device   the FFI call
routing      which kernel runs a product, or why XLA does (with precision and rearrangement)
xla_ops      the same product on XLA's own ops (with scale, and dequantization for codes)
specs        the shardings that are part of a type
"""

from jaxgemm._primitives import autodiff, batching, lowering  # noqa: F401 (they register rules)
from jaxgemm._primitives.outer import multiply
from jaxgemm._primitives.product import Product

__all__ = ["Product", "multiply"]

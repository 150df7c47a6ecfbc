"""The JAX primitives behind the public functions.

outer        the two primitives that users' programs hold: types and binding
autodiff     their JVP and transpose rules
batching     their vmap rule
dead_results their rule for dead-code elimination
remat        their rule for checkpoint policies, which see them as dots
known_gates  their rule for partial evaluation
unfused      a gated product as two, where one kernel cannot read both weights
lowering     XLA's ops, or the per-device primitive on each shard (see sharding/)
per_device   follows the route of one device's product
siblings     short products that run side by side, or read a layer from its stack
"""

from jaxgemm._primitives import (  # noqa: F401
    autodiff,
    batching,
    dead_results,
    known_gates,
    lowering,
    remat,
)
from jaxgemm._primitives.outer import multiply, multiply_all

__all__ = ["multiply", "multiply_all"]

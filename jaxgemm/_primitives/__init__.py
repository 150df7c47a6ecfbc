"""How JAX transforms a product. Importing this registers every rule."""

from jaxgemm._primitives import autodiff, batching, lowering, remat  # noqa: F401
from jaxgemm._primitives.primitive import multiply, multiply_all

__all__ = ["multiply", "multiply_all"]

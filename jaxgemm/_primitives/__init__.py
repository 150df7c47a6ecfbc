"""How JAX transforms a product. Importing this registers every rule."""

from jaxgemm._primitives import autodiff, batching, lowering, remat  # noqa: F401

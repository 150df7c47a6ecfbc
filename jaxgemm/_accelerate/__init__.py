"""`accelerate`: traces a function, and evaluates it again with its products on our primitives."""

from jaxgemm._accelerate.api import accelerate

__all__ = ["accelerate"]

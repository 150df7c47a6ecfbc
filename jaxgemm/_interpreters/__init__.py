"""Rules for JAX's other interpreters, each of which has its own table of primitives."""

from jaxgemm._base import compat
from jaxgemm._interpreters import plain, taylor
from jaxgemm._interpreters.imports import when_imported

when_imported("jax.experimental.checkify", plain.register_checkify)
when_imported("jax.experimental.jet", taylor.register)
when_imported("jax.experimental.sparse.transform", plain.register_sparse)
when_imported("jax.experimental.roofline", plain.register_roofline)
when_imported("jax.experimental.pallas", plain.register_pallas_costs)
when_imported(compat.PALLAS_TRITON, plain.register_triton)
when_imported(compat.PALLAS_TPU, plain.register_tpu)

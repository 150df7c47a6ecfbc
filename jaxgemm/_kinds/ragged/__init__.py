"""Products by groups of rows. Importing this registers their rules."""

from jaxgemm._kinds.ragged import placing, reference, routing  # noqa: F401

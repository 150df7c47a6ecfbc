"""Products by groups of rows. Importing this registers their rules."""

from jaxgemm._kinds.ragged import routing, xla_ops  # noqa: F401

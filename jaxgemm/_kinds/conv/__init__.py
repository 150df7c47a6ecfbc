"""2-D convolutions. Importing this registers their rules."""

from jaxgemm._kinds.conv import routing, rules  # noqa: F401

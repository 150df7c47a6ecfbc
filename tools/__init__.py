"""Maintainers' tools. Each runs as ``python -m tools.NAME`` from the root of a checkout."""

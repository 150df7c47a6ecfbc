"""The versions of installed packages, read without importing them."""

from importlib import metadata


def installed_version(distribution: str) -> str:
    """The version, or "" if it is not installed."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return ""

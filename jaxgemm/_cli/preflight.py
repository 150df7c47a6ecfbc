"""Checks that fail a command at once, instead of after minutes of measuring."""

import importlib.util
import os
from collections.abc import Iterable
from pathlib import Path

import click
import jax

from jaxgemm._base import extension
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.running.measure import Settings, first_line


def require_backend() -> None:
    try:
        jax.local_devices()
    except (RuntimeError, AssertionError) as error:
        raise click.ClickException(
            f"JAX cannot start ({first_line(error)}); run `jaxgemm doctor`"
        ) from None


def require_extension() -> None:
    try:
        extension.native()
    except ImportError as error:
        raise click.ClickException(str(error)) from None


def require_writable(flag: str, path: Path) -> None:
    if not path.name or path.is_dir():
        raise click.UsageError(f"{flag}={path} is a folder; name a file")
    if not path.parent.is_dir():
        raise click.UsageError(f"{flag}={path}: there is no folder {path.parent}; create it first")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise click.UsageError(f"{flag}={path} cannot be written; name a path that you may write")


def require_memory(problems: Iterable[Problem], settings: Settings) -> None:
    for problem in problems:
        if reason := settings.why_too_large(problem):
            raise click.UsageError(f"{reason}; use smaller sizes")


def require_package(name: str, wanted_by: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise click.UsageError(f"{wanted_by} needs {name}: pip install {name}")

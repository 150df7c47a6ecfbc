"""Finds the line of the user's own code that wrote an equation.

An equation has only the frames within the function that JAX traced. The rest are those of the
equations that enclose it.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import itertools
import os
import sysconfig
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import jax
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr

from jaxgemm._base.compat import frames_of

# Their frames are passed over even for those of another installed package, which may be the user's.
FRAMEWORKS = frozenset(
    {
        *("beartype", "chex", "diffrax", "einops", "equinox", "flax", "haiku", "jaxopt"),
        *("jaxtyping", "keras", "lineax", "opt_einsum", "optax", "optimistix", "penzai"),
        "typeguard",
    }
)

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_ACCELERATE = os.path.join(_OURS, "_accelerate", "api.py")
_JAX = os.path.dirname(jax.__file__) + os.sep
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")

source_info_util.register_exclusion(_OURS)  # so that JAX's own messages also name the caller


class Owner(enum.IntEnum):
    """Whose code a line is. The greater says more to the user."""

    NOBODY = 0  # JAX, jaxgemm or Python
    FRAMEWORK = 1
    INSTALLED = 2
    USER = 3


@dataclasses.dataclass(frozen=True)
class Place:
    text: str = ""
    owner: Owner = Owner.NOBODY
    calls_accelerated: bool = False  # whether it lies outside the function given to `accelerate`

    @classmethod
    def of(cls, source: source_info_util.SourceInfo) -> Place:
        return cls._among(frames_of(source.traceback))

    @classmethod
    def here(cls) -> Place:
        """Of the code that is running, also outside whatever JAX is tracing."""
        return cls._among(
            (x.filename, x.lineno, x.positions and x.positions.col_offset, x.function)
            for x in inspect.stack(context=0)
        )

    @classmethod
    def _among(cls, frames: Iterable[tuple[str, int, Any, str]]) -> Place:
        """The innermost frame of the greatest owner."""
        best, is_outside = cls(), False
        for file, line, column, function in frames:
            is_outside |= file == _ACCELERATE
            text = f"{file}:{line}:{column} ({function})"
            best = best.called_from(cls(text, _owner(file), is_outside))
            if best.owner == Owner.USER:
                break
        return best

    def called_from(self, caller: Place) -> Place:
        if self.owner == Owner.INSTALLED and caller.calls_accelerated:
            return self  # the model is in that package, and the caller only starts it
        return caller if caller.owner > self.owner else self


@functools.cache
def _owner(file: str) -> Owner:
    if file.startswith((_OURS, _JAX)):
        return Owner.NOBODY
    parts = PurePath(file).parts
    for folder, package in itertools.pairwise(parts):
        if folder in ("site-packages", "dist-packages"):
            return Owner.FRAMEWORK if package in FRAMEWORKS else Owner.INSTALLED
    return Owner.NOBODY if file.startswith(_STANDARD_LIBRARY) else Owner.USER


def with_caller(
    source: source_info_util.SourceInfo, caller: source_info_util.SourceInfo
) -> source_info_util.SourceInfo:
    """For an equation that leaves its jaxpr: the frames of its caller follow its own."""
    if source.traceback is None or caller.traceback is None:
        return source.replace(traceback=caller.traceback)
    return source.replace(traceback=source.traceback + caller.traceback)


def called_here(closed: Any) -> Any:
    """A jaxpr whose equations also have the frames of the code that is now running."""
    here = source_info_util.current()
    eqns = [x.replace(source_info=with_caller(x.source_info, here)) for x in closed.jaxpr.eqns]
    return ClosedJaxpr(closed.jaxpr.replace(eqns=eqns), closed.consts)

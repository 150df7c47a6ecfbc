"""GPTQModel's `dynamic`: settings that differ from module to module."""

from collections.abc import Callable
from typing import TypeVar

from jaxgemm._checkpoint.config import Settings

Scheme = TypeVar("Scheme")


def schemes_by_module(
    settings: Settings, parse: Callable[[Settings], Scheme]
) -> Callable[[str], Scheme]:
    default = parse(settings)
    overrides = [
        (overriding.pattern(name.removeprefix("+:")), parse(overriding.over(settings)))
        for name, overriding in settings.sections("dynamic").items()
        if not name.startswith("-:")  # a module that was skipped has no codes to ask about
    ]
    return lambda module: next((s for pattern, s in overrides if pattern.match(module)), default)

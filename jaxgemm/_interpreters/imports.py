"""Waits for a module to be imported. Some of JAX's take half a second, and few need them."""

import importlib.abc
import importlib.util
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from jaxgemm._base.compat import JaxHasChanged, needed_by

Register = Callable[[Any], None]


def when_imported(name: str, register: Register) -> None:
    """Calls `register(module)` now, or as soon as the module has been imported."""
    if name in sys.modules:
        _register_or_warn(register, sys.modules[name])
    else:
        _watcher.waiting[name] = register


def _register_or_warn(register: Register, module: ModuleType) -> None:
    try:
        with needed_by(f"The rule for jaxgemm's products in {module.__name__}"):
            register(module)
    except JaxHasChanged as error:  # which must not fail somebody else's import
        warnings.warn(str(error), stacklevel=1)


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.waiting: dict[str, Register] = {}

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        register = self.waiting.pop(name, None)
        if register is None:
            return None
        try:
            spec = importlib.util.find_spec(name)  # by the other finders
        finally:
            self.waiting[name] = register  # a search need not be followed by an import
        if spec is not None:
            spec.loader = _RegisteringLoader(spec.loader, register)  # type: ignore[assignment]
        return spec


class _RegisteringLoader:
    def __init__(self, loader: Any, register: Register) -> None:
        self._loader, self._register = loader, register

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register_or_warn(self._register, module)


_watcher = _Watcher()
sys.meta_path.insert(0, _watcher)

"""Loads the compiled extension, if there is one, and registers its FFI handlers."""

import importlib
from pathlib import Path
from types import ModuleType

import jax


def _load() -> ModuleType | ImportError:
    try:
        module = importlib.import_module("jaxgemm._native")
    except ImportError as error:
        return error
    for target, stages in module.cuda_handlers().items():
        jax.ffi.register_ffi_target(target, stages, platform="CUDA")
    return module


_loaded = _load()


def is_built() -> bool:
    return not isinstance(_loaded, ImportError)


def native() -> ModuleType:
    """`jaxgemm._native`, or an error that says how to get it."""
    if isinstance(_loaded, ImportError):
        raise ImportError(
            f"jaxgemm needs its compiled extension to run on or plan for a GPU, and could not "
            f"load it from {Path(__file__).parents[1]} ({_loaded}). Build it on Linux with "
            "`pip install .` in a checkout. If you have, then the checkout's own jaxgemm/ folder "
            "is shadowing the installed package: run from another directory, use `python -P`, "
            "or install with `pip install -e .`."
        ) from _loaded
    return _loaded

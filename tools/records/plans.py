"""What the planner picks, estimates and refuses, for seeded problems on each known device.

The input is an extension; by default, the one that is installed. Entries are named
`kind/number/device`.
"""

import hashlib
import importlib
import importlib.util
from collections import Counter
from collections.abc import Callable, Iterator
from random import Random
from types import ModuleType
from typing import Any

import click

from tools.records._problems import KINDS, Arguments, Buffer

_PROBLEMS_OF_A_KIND = 600
_SHOWN_ESTIMATES = 3


def load_extension(*paths: str) -> ModuleType:
    if not paths:
        return importlib.import_module("jaxgemm._native")
    spec = importlib.util.spec_from_file_location("_native", paths[0])
    if len(paths) > 1 or spec is None or spec.loader is None:
        raise click.UsageError(f"Give one extension, such as _native.abi3.so, but not {paths}.")
    native = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(native)
    return native


def plan(native: ModuleType, problem: Arguments, device: Any) -> Any:
    arguments = {
        name: native.Operand(*value) if isinstance(value, Buffer) else value
        for name, value in problem.items()
    }
    if "window" in problem:
        arguments["window"] = native.Window(**problem["window"])
        return native.plan_conv(device=device, **arguments)
    if "grouping" in problem:
        arguments["grouping"] = native.Grouping(*problem["grouping"])
    return native.plan(device=device, **arguments)


def _digest(by_kernel: dict[str, Any]) -> str:
    return hashlib.sha256(repr(by_kernel).encode()).hexdigest()[:12]


def _choice(chosen: Any) -> Iterator[str]:
    yield f"{chosen.kernel or 'no kernel'}: {chosen.reason}"
    yield (
        f"  {chosen.split_k} slices ({chosen.reduction}), {chosen.shared_bytes} shared bytes, "
        f"{chosen.workspace_bytes} of workspace, exact tiles {chosen.exact_tiles}"
    )


def _lines(native: ModuleType, problem: Arguments, device: Any, rng: Random) -> Iterator[str]:
    yield ", ".join(
        f"{name}={tuple(x) if isinstance(x, Buffer) else x}" for name, x in problem.items()
    )
    chosen = plan(native, problem, device)
    estimates, rejected = chosen.estimates, chosen.rejected
    yield from _choice(chosen)
    # A thousand kernels have a verdict each. The digests cover them all, and the rest is a summary.
    yield f"estimates {_digest(estimates)}, verdicts {_digest(rejected)}"
    for name in sorted(estimates, key=estimates.get)[:_SHOWN_ESTIMATES]:
        yield f"  {estimates[name]!r} us: {name}"
    refusals = Counter(why for name, why in rejected.items() if name not in estimates)
    for why, count in sorted(refusals.items()):
        yield f"  {count} refuse: {why}"
    if estimates:  # Only a chosen plan shows its slices and its memory.
        yield from _choice(plan(native, problem | {"kernel": rng.choice(list(estimates))}, device))


def entries(wanted: Callable[[str], bool], *inputs: str) -> Iterator[tuple[str, str]]:
    native = load_extension(*inputs)
    for kind, draw in KINDS.items():
        for number in range(_PROBLEMS_OF_A_KIND):
            for device in native.known_devices():
                name = f"{kind}/{number}/{device.name}"
                if wanted(name):
                    rng = Random(f"{kind}/{number}")
                    yield name, "\n".join(_lines(native, draw(rng), device, rng))

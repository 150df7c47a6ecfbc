"""The flags that choose kernels: by name, by class of instruction, and by tile and cluster."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import click

from jaxgemm._cli import flag_values, flags, preflight
from jaxgemm._cli.flag_values import ListOf
from jaxgemm._cli.flags import OPERATIONS
from jaxgemm._profiler import kernels
from jaxgemm._profiler.kernels import KernelInfo
from jaxgemm._profiler.problems.base import Problem


class _Trait(NamedTuple):
    """A flag that keeps the kernels with one of its values."""

    of: Callable[[KernelInfo], object]
    parse: Callable[[str], Any]
    help: str


def _parse_class(item: str) -> list[str]:
    name = "wmmatensorop" if item.lower() == "wmma" else item
    return flag_values.parse_name(sorted(set(kernels.OP_CLASSES.values())), "class", name)


_SIZES = flag_values.parse_counts
_TRAITS = {
    "op_class": _Trait(lambda x: x.op_class, _parse_class, "tensorop, wmmatensorop or simt"),
    "cta_m": _Trait(lambda x: x.tile[0], _SIZES, "a tile of this many rows"),
    "cta_n": _Trait(lambda x: x.tile[1], _SIZES, "a tile of this many columns"),
    "cta_k": _Trait(lambda x: x.tile[2], _SIZES, "a tile of this depth"),
    "cluster_m": _Trait(lambda x: x.cluster[0], _SIZES, "this many tiles along M in a cluster"),
    "cluster_n": _Trait(lambda x: x.cluster[1], _SIZES, "this many along N"),
}


@dataclass(frozen=True)
class KernelChoice:
    wanted: tuple[str, ...]
    ignored: tuple[str, ...]
    traits: dict[str, tuple[object, ...]]

    @property
    def is_the_planners(self) -> bool:
        return not (self.wanted or self.ignored or self.traits)

    def among(self, operation: type[Problem]) -> list[KernelInfo]:
        preflight.require_extension()
        for glob in self.wanted:
            if not kernels.matching(operation, [glob], []):
                raise click.UsageError(f"--kernels={glob!r} matches no kernel{_advice(glob)}")
        matches = kernels.matching(operation, self.wanted or ["*"], self.ignored)
        if not matches:
            raise click.UsageError(
                f"--ignore-kernels={','.join(self.ignored)!r} leaves no kernel; use a narrower glob"
            )
        for flag, values in self.traits.items():
            of = _TRAITS[flag].of
            offered = sorted({str(of(kernel)) for kernel in matches}, key=lambda x: (len(x), x))
            if not (matches := [kernel for kernel in matches if of(kernel) in values]):
                raise click.UsageError(
                    f"--{flag}={','.join(map(str, values))} leaves no kernel; "
                    f"those that the other flags allow have {', '.join(offered)}"
                )
        return matches


def _advice(glob: str) -> str:
    for name, space in OPERATIONS.items():
        if kernels.matching(space.problem_type, [glob], []):
            return f" of this operation; try --operation={name}"
    return "; try '*wgmma*align8' or --op_class=tensorop, or list the names with --mode=enumerate"


def _parse_glob(item: str) -> list[str]:
    if not item:
        raise ValueError("is empty; try '*wgmma*align8', or '*' for every kernel")
    return [item]


def _read_globs(path: Path) -> list[str]:
    if not (globs := path.read_text("utf-8-sig", errors="replace").split()):
        raise click.UsageError(f"--kernels-file={path} is empty; put a name or glob on each line")
    return globs


_GLOBS = ListOf("globs", _parse_glob)
_OPTIONS = [
    click.option(
        "--kernels",
        "wanted",
        type=_GLOBS,
        help="Run every kernel that matches. A portable one runs with its widest loads "
        "that fit, unless the glob has 'align' in it.",
    ),
    click.option(
        "--kernels-file",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="More of them, one on each line.",
    ),
    click.option("--ignore-kernels", "ignored", type=_GLOBS, help="Leave these out."),
    *(
        click.option(
            f"--{name}", type=ListOf("values", parse), help=f"Run the kernels with {what}."
        )
        for name, (_, parse, what) in _TRAITS.items()
    ),
    flags.switch("--enable-best-kernel-for-fixed-shape", False, "Run every kernel that is left."),
]


def kernel_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the kernel flags, and hands them to the command as one argument, `choice`."""

    @functools.wraps(command)
    def with_choice(
        wanted: tuple[str, ...] | None,
        kernels_file: Path | None,
        ignored: tuple[str, ...] | None,
        enable_best_kernel_for_fixed_shape: bool,
        **options: Any,
    ) -> Any:
        globs = (*(wanted or ()), *(_read_globs(kernels_file) if kernels_file else ()))
        if enable_best_kernel_for_fixed_shape:
            globs = globs or ("*",)
        traits = {name: values for name in _TRAITS if (values := options.pop(name))}
        return command(choice=KernelChoice(globs, ignored or (), traits), **options)

    return flags.with_options(_OPTIONS, with_choice)

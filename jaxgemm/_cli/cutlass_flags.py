"""Rewrites a `cutlass_profiler` command line as one of `jaxgemm profile`.

A flag that is no option of ours is renamed, dropped because it asks for what is done anyway, or
refused with what would do.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import click

from jaxgemm._cli import flag_values
from jaxgemm._profiler.problems import arrays

_Given = dict[str, str]  # flags without their dashes, to their values

_ALIASES = {
    "function": "operation",
    "operation_names": "kernels",
    "opcode-class": "op_class",
    "sort-results": "sort-results-flops-per-byte",
    "enable-kernel-performance-search": "enable-best-kernel-for-fixed-shape",
    "split-k-mode": "split_k_mode",
    "split-k-slices": "split_k_slices",
    **{f"problem-size::{x}": x for x in "mnk"},
    **{f"epilogue::{x}": x for x in ("alpha", "beta")},
    **{f"threadblock-shape::{x}": f"cta_{x}" for x in "mnk"},
    **{f"cluster-shape::{x}": f"cluster_{x}" for x in "mnk"},
    **{f"input_{x}": x for x in "nhwc"},
    **{f"filter_{x}": x for x in "krs"},
}
_ONLY_OF_CONVOLUTIONS = {"conv_kind", "h", "w", "c", "r", "s"}


class _Fixed(NamedTuple):
    """Flags for which there is no choice here."""

    names: str  # a regular expression
    holds: str  # likewise, of the values that are so already
    advice: str


_ANY, _NONE, _TRUE, _FALSE = ".*", "(?!)", "true|1", "false|0"
_FIXED = [
    _Fixed("m(in|ax)_cc|m(in|ax)imum-compute-capability|report-not-run", _ANY, ""),  # no effect
    _Fixed(
        "gemm_kind",
        "(universal|gemm|batched|,)+",
        "use universal or batched, with --batch_count, or else --operation=GroupedGemm",
    ),
    _Fixed(
        "stages|threadblock-stages|(warps_|warp-count::|inst_|instruction-shape::)[mnk]"
        "|iterator_algo(rithm)?|enable.sm90.mixed.dtype.shuffle.test",
        _NONE,
        "choose kernels with --op_class, --cta_m, --cta_n, --cta_k or --kernels",
    ),
    _Fixed("cluster_k", "1", "clusters have only --cluster_m and --cluster_n"),
    _Fixed("cluster_[mnk]_fallback|cluster-shape-fallback::[mnk]", "0", "clusters are static"),
    _Fixed("raster.order|swizzle.size", "heuristic|h", "the planner orders the tiles"),
    _Fixed("use.pdl", _NONE, "each kernel decides on dependent launches"),
    _Fixed("runtime.input.datatype.+", _NONE, "name the type, as in --A=e4m3"),
    _Fixed("conv_mode", "cross", "as in JAX, only cross is computed"),
    _Fixed("g", "1", "convolutions are not grouped"),
    _Fixed("(output_)?[pq]", _NONE, "the output's size follows from --h, --w and the padding"),
    _Fixed("eq.gemm.provider", "none", "profile the product with --operation=Gemm"),
    _Fixed(
        "num_groups|problem-sizes(-file)?",
        _NONE,
        "groups share N and K here: give each one's rows, as in --group_sizes=512,512",
    ),
    _Fixed("testlist-file", _NONE, "give lists to --m, --n, --k and --kernels"),
    _Fixed("devices?", "0", "choose the GPU with CUDA_VISIBLE_DEVICES"),
    _Fixed("allocations|sm-count", _NONE, "one whole GPU is used"),
    _Fixed("compute-capability", _NONE, "`jaxgemm explain --device=A100` plans for another card"),
    _Fixed("device-info|version", _NONE, "run `jaxgemm doctor`"),
    _Fixed("llc-capacity", _NONE, "set the number of input sets with --workspace-count"),
    _Fixed(
        "dist", "gaussian,mean:0,stddev:1", "inputs are standard normal, or uniform if integers"
    ),
    _Fixed("initialization(-enabled)?", _TRUE, "inputs are always drawn, from --seed"),
    _Fixed("initialization-provider", r"device|\*", "inputs are drawn on the device"),
    _Fixed("library-algo(-mode|s)", "default", "XLA autotunes its own product"),
    _Fixed("profiling-duration|min-iterations", _NONE, "use --profiling-iterations"),
    _Fixed("profiling-enabled", _TRUE, "--profiling-iterations=1 verifies and barely times"),
    _Fixed("sleep-duration", "0", "kernels are timed under sustained load"),
    _Fixed("use-cuda-graphs", _TRUE, "XLA_FLAGS=--xla_gpu_enable_command_buffer= turns them off"),
    _Fixed("epsilon|nonzero-floor", _NONE, "the allowed error follows from the types and K"),
    _Fixed("save-workspace", "never", "a row shows its first wrong element; --seed repeats it"),
    _Fixed("junit-output", _NONE, "--output writes CSV"),
    _Fixed("print-kernel-before-running", _FALSE, "--mode=enumerate lists the kernels"),
    _Fixed(
        "error-on-no-match|error-if-nothing-is-profiled|verification-required",
        _TRUE,
        "that is always an error",
    ),
]


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args if {"-h", "--help"} & set(args) else translate(args))


def translate(arguments: Sequence[str]) -> list[str]:
    """Raises one UsageError that names every flag which cannot be honoured."""
    words = [_renamed(word) for word in arguments]
    given = dict(filter(None, map(_split, words)))
    kept: list[str] = []
    refused: dict[str, list[str]] = {}
    for word in words:
        try:
            kept += _translated(word, given)
        except ValueError as advice:
            refused.setdefault(str(advice), []).append(word)
    if refused:
        causes = (f"{' '.join(flags)} ({advice})" for advice, flags in refused.items())
        raise click.UsageError(f"drop or change {'; '.join(causes)}")
    if given.keys() & _ONLY_OF_CONVOLUTIONS and not given.keys() & {"operation", "m"}:
        kept.append("--operation=Conv2d")
    return kept


def _renamed(word: str) -> str:
    flag, equals, value = word.partition("=")
    name = flag.removeprefix("--")
    return f"--{_ALIASES[name]}{equals}{value}" if name != flag and name in _ALIASES else word


def _split(word: str) -> tuple[str, str] | None:
    """As in CUTLASS, a flag without a value is true."""
    flag, equals, value = word.partition("=")
    return (flag[2:], value.lower() if equals else "true") if flag.startswith("--") else None


def _translated(word: str, given: _Given) -> list[str]:
    """Raises ValueError with advice."""
    name, value = _split(word) or ("", "")
    if name in _REWRITES:
        ours = _REWRITES[name](value, given)
        return [word] if ours is None else ours
    for fixed in _FIXED:
        if re.fullmatch(fixed.names, name):
            if not re.fullmatch(fixed.holds, value):
                raise ValueError(fixed.advice)
            return []
    return [word]


# Each of these gives our flags for one of CUTLASS's, or None to keep it as it is.


def _operation(value: str, _: _Given) -> list[str] | None:
    if re.fullmatch("block(_?scaled|wise)_?gemm", value):
        raise ValueError("use --operation=Gemm with --scale_block, as in 128/128x128")
    return ["--operation=GroupedGemm"] if value == "grouped_gemm" else None


def _mode(value: str, _: _Given) -> None:
    if value == "dry_run":
        raise ValueError("`jaxgemm explain` takes the problem's flags and runs nothing")
    if value == "trace":
        raise ValueError("--profiling-iterations=1 --compare-xla=false runs the least")


def _providers(value: str, given: _Given) -> list[str]:
    """cutlass stands for our kernels, and the libraries for XLA, which calls them."""
    providers = set(value.split(","))
    if "cutlass" not in providers or not providers <= {"cutlass", "cublas", "cudnn"}:
        raise ValueError("use cutlass for jaxgemm's kernels, or cutlass,cublas to time XLA too")
    return [] if "compare-xla" in given else [f"--compare-xla={len(providers) > 1}"]


def _verification_providers(value: str, _: _Given) -> list[str]:
    """An f64 product stands in for each of them."""
    if value == "none":
        return ["--verification-enabled=false"]
    if not re.fullmatch(r"(cublas|cudnn|(reference_)?(host|device)|\*|,)+", value):
        raise ValueError("use cublas, cudnn, device, host or none; an f64 product is the reference")
    return []


def _split_k_mode(value: str, given: _Given) -> list[str]:
    """Without a split, which is CUTLASS's default, the mode means nothing."""
    if value not in ("serial", "parallel") or given.get("split_k_slices", "1") != "1":
        raise ValueError("the planner decides how slices of K are added")
    return ["--split_k_slices=1"]


def _source(value: str, given: _Given) -> list[str] | None:
    if not value.startswith("void"):
        return None
    if not re.fullmatch(r"[0.]+", given.get("beta", "0")):
        raise ValueError("a --beta other than 0 reads C, so give it a type")
    return []


def _result(value: str, given: _Given) -> list[str]:
    source = given.get("C", "void")
    if source.startswith("void"):
        return [f"--C={value}"]
    of_c, of_d = (
        [flag_values.parse_tensor(arrays.RESULT_TYPES, "", item) for item in text.split(",")]
        for text in (source, value)
    )
    if of_c != of_d:
        raise ValueError("C and D have one type and layout here, so give only --C")
    return []


_REWRITES: dict[str, Callable[[str, _Given], list[str] | None]] = {
    "operation": _operation,
    "mode": _mode,
    "providers": _providers,
    "verification-providers": _verification_providers,
    "split_k_mode": _split_k_mode,
    "C": _source,
    "D": _result,
}

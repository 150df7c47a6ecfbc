"""What is compared: each compiled kernel under each epilogue, and typical products."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm
from jaxgemm._cli.flags import OPERATIONS
from jaxgemm._profiler import kernels
from jaxgemm._profiler.kernels import KernelInfo
from jaxgemm._profiler.problems.arrays import Operand
from jaxgemm._profiler.problems.base import Problem
from tools.costs.families import problem_of, space_of
from tools.versus.runner import Array, Case

# Each takes the first of its flags that suit the kernel's types and layouts.
_EPILOGUES = {
    "plain": [""],
    "bias": ["--bias"],
    "c": ["--alpha=2 --beta=-1"],
    "activation": ["--activation=gelu", "--activation=relu"],
    "saved": [f"--activation=silu --beta=1 {result}" for result in ("", "--C=f32")],
    "gate": ["--gated"],
    "f32": ["--C=f32"],
    "split": ["--split_k_slices=3"],
}
_EPILOGUES_OF = {
    "Gemm": list(_EPILOGUES),
    "GroupedGemm": ["plain", "f32"],
    "Conv2d": ["plain", "f32"],
}

_INT4, _FP8 = "--B=s4 --scale_block=128", "--A=e4m3 --B=e4m3:column"
_EXPERTS = "--operation=GroupedGemm --groups=8 --m=4096 --n=2048 --k=2048"
_IMAGES = "--operation=Conv2d --n=32 --h=28 --c=128 --k=128"
_TYPICAL = [
    "--m=4096 --n=4096 --k=4096",
    "--m=1536 --n=1536 --k=1536 --B=bf16:column",
    "--m=4096 --n=1024 --k=8192 --A=bf16:column",
    "--m=8192 --n=4096 --k=64",
    "--m=16 --n=14336 --k=4096",
    "--m=128 --n=128 --k=16384",
    "--m=64 --n=64 --k=64",
    "--m=128 --n=128 --k=64 --batch_count=256",
    "--m=2047 --n=2047 --k=2047",
    "--m=16 --n=50257 --k=768",
    "--m=8192 --n=3072 --k=768 --bias --activation=gelu",
    "--m=8192 --n=2048 --k=1024 --gated",
    "--m=2048 --n=2048 --k=2048 --A=tf32",
    "--m=2048 --n=2048 --k=2048 --A=f32",
    "--m=4096 --n=4096 --k=4096 --A=s8 --B=s8:column",
    f"--m=4096 --n=4096 --k=4096 {_FP8}",
    f"--m=4096 --n=4096 --k=4096 {_FP8} --scale_block=128/128x128",
    "--m=16 --n=14336 --k=4096 --A=e4m3",
    f"--m=1 --n=4096 --k=4096 {_INT4}",
    f"--m=16 --n=14336 --k=4096 {_INT4}",
    f"--m=16 --n=14336 --k=4096 {_INT4} --gated",
    f"--m=2048 --n=4096 --k=4096 {_INT4}",
    "--m=16 --n=14336 --k=4096 --B=s8 --scale_block=channel",
    *(f"{_EXPERTS} --product={product}" for product in ("forward", "dgrad", "wgrad")),
    f"{_EXPERTS} {_INT4}",
    *(f"{_IMAGES} --conv_kind={kind}" for kind in ("fprop", "dgrad")),
    f"{_IMAGES} --conv_kind=dgrad --stride_h=2",
]
_FUNCTIONS = ["gemm", "gated_gemm", "ragged_dot_general", "conv_general_dilated", "conv_dgrad"]


def all_cases() -> list[Case]:
    """The plain ones first, and the rest shuffled, so that a short run has some of everything."""
    typical = [_case(flags, "typical", problem_of(flags)) for flags in _TYPICAL]
    forced = [case for operation in OPERATIONS for case in _forced(operation)]
    cases = [*typical, *_quantizing(), *forced]
    Random(0).shuffle(cases)
    return sorted(cases, key=lambda case: bool(case.options) and not case.name.endswith(" plain"))


def _quantizing() -> Iterator[Case]:
    arguments = Array((4096, 4096), np.dtype(jnp.bfloat16)), np.dtype(jnp.float8_e4m3fn)
    for block in [(1, 128), (128, 1), (128, 128), (1, None)]:
        yield Case(f"quantize {block}", "typical", "quantize", arguments, {"block": block})


def instances(operation: str) -> list[list[KernelInfo]]:
    """For each compiled kernel, its names. They differ in what is set at launch."""
    kind = OPERATIONS[operation].problem_type
    names = defaultdict(list)
    for x, described in zip(kind.native_kernels(), kernels.table(kind), strict=True):
        types = x.dtype, x.precision, x.narrow, x.layout, x.ragged
        names[x.architecture, x.family, x.instance, *types].append(described)
    return list(names.values())


def _forced(operation: str) -> Iterator[Case]:
    for names in instances(operation):
        first, *others = names
        Random(first.name).shuffle(others)
        variants = {name: _EPILOGUES[name] for name in _EPILOGUES_OF[operation]}
        variants |= {name: [flags] for name, flags in _scalings(first).items()}
        for turn, (variant, choices) in enumerate(variants.items()):
            able = [x for x in [first, *others] if _suits(x, variant)] or [first]
            kernel = able[turn % len(able)]  # so that the variants try several of the names
            start = f"--operation={operation} {_sizes(kernel, operation, variant)}"
            problems = (
                problem
                for flags in choices
                for problem, _ in space_of(f"{start} {flags}").problems([kernel], (), seed=0)
            )
            if problem := next((x for x in problems if not x.why_unsupported()), None):
                options = {"kernel": kernel.name, "split_k": problem.gemm.split_k_slices or None}
                name, group = f"{kernel.name} {variant}", _group(kernel, operation)
                yield _case(name, group, problem, options=options, under_grad=variant == "saved")


def _suits(kernel: KernelInfo, variant: str) -> bool:
    if variant == "gate" and kernel.family == "wgmma" and not kernel.narrow:
        return kernel.tile[1] % 128 == 0
    return not ("_padded_" in kernel.name and (kernel.ragged or variant in ("zeros", "transposed")))


def _scalings(kernel: KernelInfo) -> dict[str, str]:
    if kernel.narrow:
        codes = "--B=s4" if kernel.is_for_4_bit_codes else "--B=s8"
        gate = {"gate": f"{codes} --scale_block=128 --gated"}  # raw codes would overflow f16
        return ({} if kernel.ragged else gate) | {
            "channels": f"{codes} --scale_block=channel",
            "zeros": f"{codes} --scale_block=128 --zero_points",
            "transposed": f"{codes}:column --scale_block=128",
        }
    if kernel.family != "wgmma" or not (kernel.element and kernel.element.is_narrow):
        return {}
    takes_blocks = not (kernel.element.is_integer or kernel.accum)
    forms = {"channels": "channel/channel"} | ({"blocks": "128/128x128"} if takes_blocks else {})
    return {name: f"--scale_block={form}" for name, form in forms.items()}


def _sizes(kernel: KernelInfo, operation: str, variant: str) -> str:
    """With partial tiles, and several for a block. They are odd for a kernel with a remedy."""
    is_odd = kernel.name.startswith("sm90_") and kernel.name.endswith("_align1")
    if operation == "Conv2d":
        return f"--n=32 --h=29 --c={128 + is_odd} --k={192 + is_odd}"
    if kernels.is_reference(kernel.name) or "_direct_" in kernel.name:
        m, n, k = 80, 272, 528
    elif "_swapped" in kernel.name or (kernel.narrow and kernel.tile[1] <= 64):
        m, n, k = 80 if kernel.ragged else min(kernel.tile[1], 16), 8208, 2176
    elif variant == "split":  # too few tiles to fill the GPU, or it would get no workspace
        m, n, k = 528, 1040, 3200
    else:
        m, n, k = 2064, 2320, 272 if kernel.family in ("simt", "dp4a") else 1152
    if is_odd:
        m, n, k = m + (m > 16), n + (not kernel.needs_packed_codes), k + 1
    return f"--m={m} --n={n} --k={k}" + " --groups=5" * bool(kernel.ragged)


def _group(kernel: KernelInfo, operation: str) -> str:
    architecture = kernel.name.partition("_")[0]
    is_k_major = kernel.family == "wgmma" and not kernel.unit_strides
    kind = " mixed" if kernel.narrow else " k_major" * is_k_major
    return f"{operation} {architecture} {kernel.family}{kind}"


def _case(name: str, group: str, problem: Problem, **settings: Any) -> Case:
    """Notes the public call that the profiler makes for the problem, for another build to make."""

    def note(function: str, *arguments: Any, **keywords: Any) -> Case:
        precision = jax.config.jax_default_matmul_precision
        return Case(name, group, function, arguments, keywords, precision=precision, **settings)

    noting: dict[str, Any] = {x: functools.partial(note, x) for x in _FUNCTIONS}
    with mock.patch.multiple(jaxgemm, **noting):
        case: Any = problem.with_jaxgemm(*itertools.starmap(_array, enumerate(problem.inputs)))
    return case


def _array(position: int, operand: Operand) -> Array:
    array = Array(operand.shape, operand.element.dtype, position, getattr(operand, "values", ()))
    if (scaling := operand.scaling) is None:
        return array
    source = scaling.element.dtype
    return replace(array, block=operand.block, source=source, zero_points=scaling.zero_points)

"""The flags that describe problems, in CUTLASS's spelling."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import click

from jaxgemm._cli import flag_values
from jaxgemm._cli.flag_values import MAX_PROBLEMS, ListOf
from jaxgemm._profiler.problems import arrays, conv, grouped
from jaxgemm._profiler.problems.base import ACTIVATIONS, DEFAULT_GATE
from jaxgemm._profiler.problems.conv import DEFAULT_BATCH, DEFAULT_CHANNELS, DEFAULT_SPAN
from jaxgemm._profiler.problems.spaces import DEFAULT_DIMENSION, ProblemSpace

# The values of `--operation`. A space's fields are the flags that it is built from.
OPERATIONS: dict[str, type[ProblemSpace]] = {
    "Gemm": ProblemSpace,
    "GroupedGemm": grouped.GroupedSpace,
    "Conv2d": conv.ConvSpace,
}


Decorator = Callable[[Any], Any]


def _flag(name: str, values: Any, help: str, *others: str, **settings: Any) -> Decorator:
    """Spelled with underscores or with hyphens. `others` are further names, as click takes them."""
    names = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}", *others])
    return click.option(*names, type=values, help=help, **settings)


def switch(name: str, default: bool, help: str) -> Decorator:
    """A boolean given as `--name` or, as CUTLASS has it, `--name=false`."""
    help = f"{help} [default: {str(default).lower()}]"
    return click.option(
        name, type=click.BOOL, help=help, metavar="[BOOL]", **_true_if_bare(default)
    )


def _switches(name: str, help: str) -> Decorator:
    """Like `switch`, but it takes a list, and is false by default."""
    values, help = ListOf("bools", flag_values.parse_boolean), f"{help} [default: false]"
    return _flag(name, values, help, metavar="[BOOLS]", **_true_if_bare((False,)))


def _true_if_bare(default: Any) -> dict[str, Any]:
    # With `default=`, some releases of click demand a value.
    def callback(_context: Any, _option: Any, value: Any) -> Any:
        return default if value is None else value

    return {"is_flag": False, "flag_value": "true", "callback": callback}


def _tensor(name: str, alias: str, types: Sequence[str], interleaved: str, help: str) -> Decorator:
    values = ListOf("type:layout", flag_values.parse_tensor, types, interleaved)
    return _flag(name, values, help, f"--{alias}", name.lower(), default="*")


def _along_h_and_w(h: str, w: str, values: ListOf, what: str, default: object) -> list[Decorator]:
    return [
        _flag(h, values, f"Conv2d: {what} along H. [default: {default}]"),
        _flag(w, values, f"Conv2d: the same along W. [default: as --{h}]"),
    ]


_COUNTS = ListOf("ints", flag_values.parse_counts)
_SCALARS = ListOf("floats", flag_values.parse_scalar)

_SIZE_HELP = f"A value, a list or start:end:step. [default: {DEFAULT_DIMENSION}]"
_PROBLEM_OPTIONS = [
    _flag(
        "operation",
        click.Choice(list(OPERATIONS), case_sensitive=False),
        "Gemm is D = activation(alpha * A @ B + beta * C + bias). In GroupedGemm, which is "
        "ragged_dot, each group of A's rows has its own B. Conv2d convolves NHWC images. "
        "[default: Gemm]",
        default="Gemm",
    ),
    _flag("m", _COUNTS, f"Rows of A and D. {_SIZE_HELP}"),
    _flag(
        "n", _COUNTS, f"Columns of B and D, likewise. Conv2d: images, {DEFAULT_BATCH} by default."
    ),
    _flag(
        "k",
        _COUNTS,
        f"The contracted size, likewise. Conv2d: filters, {DEFAULT_CHANNELS} by default.",
    ),
    _tensor(
        "A",
        "Activation",
        arrays.OPERAND_TYPES,
        arrays.INTERLEAVED_A,
        f"Such as f16:column. Types: {', '.join(arrays.OPERAND_TYPES)}, or JAX's names. "
        f"f32 is not rounded, unlike tf32. s8:{arrays.INTERLEAVED_A} is interleaved. "
        "[default: bf16:row]",
    ),
    _tensor(
        "B",
        "Filter",
        arrays.OPERAND_TYPES,
        arrays.INTERLEAVED_B,
        f"Likewise, with s8:{arrays.INTERLEAVED_B}. [default: A's type, row]",
    ),
    _tensor(
        "C",
        "Output",
        arrays.RESULT_TYPES,
        "",
        f"Of C and D. Types: {', '.join(arrays.RESULT_TYPES)}. [default: gemm's own, row]",
    ),
    _flag(
        "accum",
        ListOf("types", flag_values.parse_type, arrays.SUM_TYPES, "sums"),
        "Of the sums. f16 operands may ask for f16, and fp8 ones for fast. "
        "[default: f32, or s32 for integers]",
        "--accumulator-type",
        default="*",
    ),
    _flag("alpha", _SCALARS, "A value or a list. [default: 1]", default="1"),
    _flag("beta", _SCALARS, "C is read unless 0. [default: 0]", default="0"),
    _flag("batch_count", _COUNTS, "Products in one launch.", default="1"),
    _flag(
        "split_k_slices",
        ListOf("ints", lambda item: [0] if item == "0" else flag_values.parse_counts(item)),
        "Slices of K; 1 forbids a split. [default: 0, the planner's choice]",
        default="0",
    ),
    _flag(
        "scale_block",
        ListOf("blocks", flag_values.parse_blocks),
        "Elements of a narrow operand that share a scale: 128 (along K), 128x128, channel, "
        "tensor, or none for raw codes. 128/128x128 gives A's, then B's. "
        "[default: none, or 128 where scales are needed]",
        default="*",
    ),
    _flag(
        "scale_type",
        ListOf("types", flag_values.parse_type, arrays.SCALE_TYPES, "scales"),
        f"One of {', '.join(arrays.SCALE_TYPES)}. [default: quantize's own]",
        default="*",
    ),
    _switches("zero_points", "Give each block a zero point."),
    _switches("act_order", "Permute the grouped axis, as GPTQ's act-order does."),
    _switches("bias", "Add a value to each column of D."),
    _flag(
        "activation",
        ListOf("names", flag_values.parse_activation),
        f"One of {', '.join(ACTIVATIONS)}. [default: none, or {DEFAULT_GATE} with --gated]",
        default="none",
    ),
    _switches("gated", "D = activation(A @ B) * (A @ Up), where Up is like B."),
    _flag(
        "groups",
        ListOf("ints", lambda item: flag_values.parse_counts(item, most=grouped.MOST_GROUPS)),
        f"GroupedGemm: the groups that share the M rows. [default: {grouped.DEFAULT_GROUPS}]",
    ),
    _flag(
        "group_sizes",
        flag_values.GroupSizes(),
        f"GroupedGemm: {', '.join(grouped.DISTRIBUTIONS)}, or each group's rows, as in 5,0,3. "
        f"[default: {grouped.MULTINOMIAL}]",
    ),
    _flag(
        "product",
        ListOf("names", flag_values.parse_name, grouped.PRODUCTS, "product"),
        "GroupedGemm: forward, dgrad (the input gradient) or wgrad (the weight gradient). "
        f"M, N and K are always the forward product's. [default: {grouped.FORWARD}]",
    ),
    _flag(
        "conv_kind",
        ListOf("names", flag_values.parse_name, conv.CONV_KINDS, "kind of convolution"),
        "Conv2d: fprop, or dgrad (the data gradient). Sizes are always the forward "
        "convolution's. [default: both]",
    ),
    _flag("c", _COUNTS, f"Conv2d: an image's channels. [default: {DEFAULT_CHANNELS}]", "channels"),
    *_along_h_and_w("h", "w", _COUNTS, "an image's size", DEFAULT_SPAN.size),
    *_along_h_and_w("r", "s", _COUNTS, "the filter's size", DEFAULT_SPAN.taps),
    *_along_h_and_w(
        "pad_h",
        "pad_w",
        ListOf("pads", flag_values.parse_padding),
        f"zeros on each side, or {conv.SAME} for JAX's SAME,",
        DEFAULT_SPAN.pad,
    ),
    *_along_h_and_w("stride_h", "stride_w", _COUNTS, "the stride", DEFAULT_SPAN.stride),
    *_along_h_and_w(
        "dilation_h", "dilation_w", _COUNTS, "the filter's dilation", DEFAULT_SPAN.dilation
    ),
]


def _fields(space: type[ProblemSpace]) -> list[str]:
    return [field.name for field in dataclasses.fields(space)]


_SPACE_FLAGS = dict.fromkeys(name for space in OPERATIONS.values() for name in _fields(space))


# What an operation without these flags does. CUTLASS's command lines spell them out.
_NEUTRAL: dict[str, tuple[object]] = {
    "alpha": (1,),
    "beta": (0,),
    "batch_count": (1,),
    "split_k_slices": (1,),
    "groups": (1,),
    "accum": (arrays.TYPES["f32"],),
}


def problem_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the problem flags, and hands them to the command as one argument, `space`."""

    @functools.wraps(command)
    def with_space(operation: str, **options: Any) -> Any:
        _refuse_other_operations_flags(operation)
        if "split_k_slices" in OPERATIONS[operation].unused_flags:
            options["split_k_slices"] = (0,)  # its kernels never split, and need not be told
        given = {name: options.pop(name) or () for name in _SPACE_FLAGS}
        values = {name: given[name] for name in _fields(OPERATIONS[operation])}
        space = OPERATIONS[operation](**values)
        if reason := space.why_invalid():
            raise click.UsageError(reason)
        if space.combinations > MAX_PROBLEMS:
            counts = " x ".join(f"{len(v)} of {name}" for name, v in values.items() if len(v) > 1)
            raise click.UsageError(
                f"{counts} make {space.combinations:,} problems, and the limit is "
                f"{MAX_PROBLEMS:,}; use shorter lists or larger steps"
            )
        _require_use_for_scale_flags(space)
        return command(space=space, **options)

    return with_options(_PROBLEM_OPTIONS, with_space)


def with_options(options: Sequence[Decorator], command: Callable[..., Any]) -> Callable[..., Any]:
    return functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def _refuse_other_operations_flags(operation: str) -> None:
    context = click.get_current_context()
    for flag in _SPACE_FLAGS:
        users = [
            name
            for name, space in OPERATIONS.items()
            if flag in _fields(space) and flag not in space.unused_flags
        ]
        is_given = context.get_parameter_source(flag) == click.core.ParameterSource.COMMANDLINE
        if is_given and operation not in users and context.params[flag] != _NEUTRAL.get(flag):
            spelled = next(each.opts[0] for each in context.command.params if each.name == flag)
            raise click.UsageError(
                f"--operation={operation} has no {spelled}; drop it, or use --operation={users[0]}"
            )


def _require_use_for_scale_flags(space: ProblemSpace) -> None:
    asked = {
        "--scale_block": any(choice.names_a_block for choice in space.scale_block),
        "--scale_type": any(space.scale_type),
        "--zero_points": any(space.zero_points),
        "--act_order": any(space.act_order),
    }
    flag = next((flag for flag, is_given in asked.items() if is_given), None)
    if flag is None or space.has_scaled_problems:
        return
    if all(choice.is_raw for choice in space.scale_block):
        raise click.UsageError(f"{flag} needs scales, but --scale_block is none; try 128")
    a, b = (
        ",".join(choice.element.name if choice.element else "*" for choice in choices)
        for choices in (space.a, space.b)
    )
    raise click.UsageError(
        f"{flag} needs a narrow operand against f16 or bf16, or an 8-bit pair, but the types are "
        f"--A={a} and --B={b}; try --A=bf16 --B=s4, or --A=e4m3 --B=e4m3"
    )

"""The flags that describe problems, in CUTLASS's spelling."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import click

from jaxgemm._cli import flag_values
from jaxgemm._cli.flag_values import MAX_PROBLEMS, ListOf
from jaxgemm._profiler.problems import arrays, epilogue, group_sizes
from jaxgemm._profiler.problems.conv import CONV_KINDS, SAME
from jaxgemm._profiler.problems.conv_space import DEFAULT_BATCH, DEFAULT_CHANNELS, DEFAULT_SPAN
from jaxgemm._profiler.problems.grouped import FORWARD, PRODUCTS
from jaxgemm._profiler.problems.grouped_space import DEFAULT_GROUPS
from jaxgemm._profiler.problems.operations import OPERATIONS
from jaxgemm._profiler.problems.spaces import DEFAULT_DIMENSION, ProblemSpace


def _switches(name: str, help: str) -> Callable[[Any], Any]:
    """Like `switch`, but it takes a list, and is false by default."""
    return click.option(
        *dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]),
        type=ListOf("bools", flag_values.parse_boolean),
        is_flag=False,
        flag_value="true",
        callback=lambda _context, _option, values: values or (False,),
        metavar="[BOOLS]",
        help=f"{help} [default: false]",
    )


def _tensors(allowed: Sequence[str], interleaved: str = "") -> ListOf:
    return ListOf("type:layout", functools.partial(flag_values.parse_tensor, allowed, interleaved))


def _along_h_and_w(
    of_h: str, of_w: str, values: ListOf, what: str, default: int | str
) -> list[Callable[[Any], Any]]:
    return [
        click.option(
            *dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]),
            type=values,
            help=f"Conv2d: {help} [default: {value}]",
        )
        for name, help, value in [
            (of_h, f"{what} along H.", default),
            (of_w, "the same along W.", f"as --{of_h}"),
        ]
    ]


_COUNTS = ListOf("ints", flag_values.parse_counts)
_SCALARS = ListOf("floats", flag_values.parse_scalar)

_SIZE_HELP = f"A value, a list or start:end:step. [default: {DEFAULT_DIMENSION}]"
_PROBLEM_OPTIONS = [
    click.option(
        "--operation",
        type=click.Choice(list(OPERATIONS), case_sensitive=False),
        default="Gemm",
        help="Gemm is D = activation(alpha * A @ B + beta * C + bias). In GroupedGemm, which is "
        "ragged_dot, each group of A's rows has its own B. Conv2d convolves NHWC images. "
        "[default: Gemm]",
    ),
    click.option("--m", type=_COUNTS, help=f"Rows of A and D. {_SIZE_HELP}"),
    click.option(
        "--n",
        type=_COUNTS,
        help=f"Columns of B and D, likewise. Conv2d: images, {DEFAULT_BATCH} by default.",
    ),
    click.option(
        "--k",
        type=_COUNTS,
        help=f"The contracted size, likewise. Conv2d: filters, {DEFAULT_CHANNELS} by default.",
    ),
    click.option(
        "--A",
        "--Activation",
        "a",
        type=_tensors(arrays.OPERAND_TYPES, arrays.INTERLEAVED_A),
        default="*",
        help=f"Such as f16:column. Types: {', '.join(arrays.OPERAND_TYPES)}, or JAX's names. "
        f"f32 is not rounded, unlike tf32. s8:{arrays.INTERLEAVED_A} is interleaved. "
        "[default: bf16:row]",
    ),
    click.option(
        "--B",
        "--Filter",
        "b",
        type=_tensors(arrays.OPERAND_TYPES, arrays.INTERLEAVED_B),
        default="*",
        help=f"Likewise, with s8:{arrays.INTERLEAVED_B}. [default: A's type, row]",
    ),
    click.option(
        "--C",
        "--Output",
        "c",
        type=_tensors(arrays.RESULT_TYPES),
        default="*",
        help=f"Of C and D. Types: {', '.join(arrays.RESULT_TYPES)}. [default: gemm's own, row]",
    ),
    click.option(
        "--accum",
        "--accumulator-type",
        "accum",
        type=ListOf("types", functools.partial(flag_values.parse_type, arrays.SUM_TYPES, "sums")),
        default="*",
        help="Of the sums. f16 operands may ask for f16, and fp8 ones for fast. "
        "[default: f32, or s32 for integers]",
    ),
    click.option("--alpha", type=_SCALARS, default="1", help="A value or a list. [default: 1]"),
    click.option("--beta", type=_SCALARS, default="0", help="C is read unless 0. [default: 0]"),
    click.option(
        "--batch_count", "--batch-count", type=_COUNTS, default="1", help="Products in one launch."
    ),
    click.option(
        "--split_k_slices",
        "--split-k-slices",
        type=ListOf("ints", lambda item: [0] if item == "0" else flag_values.parse_counts(item)),
        default="0",
        help="Slices of K; 1 forbids a split. [default: 0, the planner's choice]",
    ),
    click.option(
        "--scale_block",
        "--scale-block",
        type=ListOf("blocks", flag_values.parse_blocks),
        default="*",
        help="Elements of a narrow operand that share a scale: 128 (along K), 128x128, channel, "
        "tensor, or none for raw codes. 128/128x128 gives A's, then B's. "
        "[default: none, or 128 where scales are needed]",
    ),
    click.option(
        "--scale_type",
        "--scale-type",
        type=ListOf(
            "types", functools.partial(flag_values.parse_type, arrays.SCALE_TYPES, "scales")
        ),
        default="*",
        help=f"One of {', '.join(arrays.SCALE_TYPES)}. [default: quantize's own]",
    ),
    _switches("zero_points", "Give each block a zero point."),
    _switches("act_order", "Permute the grouped axis, as GPTQ's act-order does."),
    _switches("bias", "Add a value to each column of D."),
    click.option(
        "--activation",
        type=ListOf("names", flag_values.parse_activation),
        default="none",
        help=f"One of {', '.join(epilogue.ACTIVATIONS)}. "
        f"[default: none, or {epilogue.DEFAULT_GATE} with --gated]",
    ),
    _switches("gated", "D = activation(A @ B) * (A @ Up), where Up is like B."),
    click.option(
        "--groups",
        type=ListOf(
            "ints", functools.partial(flag_values.parse_counts, most=group_sizes.MOST_GROUPS)
        ),
        help=f"GroupedGemm: the groups that share the M rows. [default: {DEFAULT_GROUPS}]",
    ),
    click.option(
        "--group_sizes",
        "--group-sizes",
        type=flag_values.GroupSizes(),
        help=f"GroupedGemm: {', '.join(group_sizes.DISTRIBUTIONS)}, or each group's rows, as in "
        f"5,0,3. [default: {group_sizes.MULTINOMIAL}]",
    ),
    click.option(
        "--product",
        type=ListOf("names", functools.partial(flag_values.parse_name, PRODUCTS, "product")),
        help="GroupedGemm: forward, dgrad (the input gradient) or wgrad (the weight gradient). "
        f"M, N and K are always the forward product's. [default: {FORWARD}]",
    ),
    click.option(
        "--conv_kind",
        "--conv-kind",
        type=ListOf(
            "names", functools.partial(flag_values.parse_name, CONV_KINDS, "kind of convolution")
        ),
        help="Conv2d: fprop, or dgrad (the data gradient). Sizes are always the forward "
        "convolution's. [default: both]",
    ),
    click.option(
        "--c",
        "channels",
        type=_COUNTS,
        help=f"Conv2d: an image's channels. [default: {DEFAULT_CHANNELS}]",
    ),
    *_along_h_and_w("h", "w", _COUNTS, "an image's size", DEFAULT_SPAN.size),
    *_along_h_and_w("r", "s", _COUNTS, "the filter's size", DEFAULT_SPAN.taps),
    *_along_h_and_w(
        "pad_h",
        "pad_w",
        ListOf("pads", flag_values.parse_padding),
        f"zeros on each side, or {SAME} for JAX's SAME,",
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

    decorated: Callable[..., Any] = with_space
    for option in reversed(_PROBLEM_OPTIONS):
        decorated = option(decorated)
    return decorated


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


def switch(name: str, default: bool, help: str) -> Callable[[Any], Any]:
    """A boolean given as `--name` or, as CUTLASS has it, `--name=false`."""
    return click.option(
        name,
        type=click.BOOL,
        is_flag=False,
        flag_value="true",
        # With `default=`, some releases of click demand a value.
        callback=lambda _context, _option, value: default if value is None else value,
        metavar="[BOOL]",
        help=f"{help} [default: {str(default).lower()}]",
    )

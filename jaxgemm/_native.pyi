"""The compiled extension (ffi/api/module.cc): FFI handlers and the planner.

The `jaxgemm_gemm` target computes `d = activation(alpha * a . b * d_scale + bias + beta * c)` on
dense row-major buffers. A gated product is `d = activation(a . b) * (a . up)`, with no other terms.

Operands: `a`, `b`, then those of the other `ROLES` that are present, in order. If gated, `up`
    follows, and its own scale and zero where `b` has them. Each has the type, shape and labels of
    its twin. The wide operand of a gated product is always `a`. With a `halved_label` none of
    those follows: `b`, its scale and its zero hold their twins.
Results: `d`; if it saves, the activation's argument, and if also gated `a . up`, each with the type
    and shape of `d`; then a uint8 workspace of `Plan.workspace_bytes` unless that is 0.
`alpha` and `beta` buffers are f32; `a`, `b`, `c`, `bias`, `d_scale` and `d` are f16, bf16 or f32.

`a` and `b` may both be 8-bit, with no gate: each int8 or uint8, or each float8_e4m3fn or
float8_e5m2. They stand for `a * a_scale` and `b * b_scale`. Those scales are f16, bf16 or f32, and
either may be absent. No operand is rounded: the scales multiply sums of codes, in f32. A sum of
integers is int32, and wraps. Without scales `d` may be int32 too, and then so are `alpha`, `beta`,
`c` and `bias`; the epilogue wraps, its only activation is "relu", it has no `d_scale`, and it
saves nothing.

One of `a` and `b` may instead be narrow, if the other is f16 or bf16: int8, uint8, int4, uint4,
float8_e4m3fn, float8_e5m2 or float4_e2m1fn, or 4-bit codes packed in uint8 (_quant/packing.py).
It stands for `(code - zero) * scale`, found in f32 and rounded to the other's type. A scale that
is the same along every contracted axis multiplies the f32 sum instead. `scale` is f16, bf16, f32
or float8_e8m0fnu. `zero` needs a `scale`, and is int8, uint8, int32, f16, bf16 or f32.

A gated product rounds the activated gate to the type of `d` before it multiplies, if `b` is narrow
or a threadblock kernel (one named `sm75_` or `sm80_`, but for the reference) runs it.

The tensor-core kernels differ from that, and so from the reference kernel, in two ways:
    Those named `_postscaled` round no weight. They multiply the exact `code - zero`, and scale the
        f32 sum of each 128 of K. Base addresses do not decide whether one runs.
    The other `sm90_` and `_packed_` ones apply an f32 scale of int4 or uint4 codes against bf16 as
        the sum of two bf16 terms. About 0.1% of weights then take the neighbouring bf16 value; none
        do if the scale has at most 12 significant bits and the zero is within the codes' range.

One call holds one product, or up to `MOST_PRODUCTS` that run side by side. Their operands follow
one another, as do their results, and several have no workspace. The attributes `product0`,
`product1` and so on are dictionaries of these. A bool that is left out is false:
    a_axes, b_axes, c_axes and so on (int64 arrays): one label for each dimension of
        that buffer, if it is present. A label below `d`'s rank names that axis of `d`; a
        larger one names a contracted axis. A buffer is broadcast along each axis of `d` that it
        lacks or holds with size 1. Inputs other than `alpha` and `beta` may be stacked along an
        axis labelled `STACK_LABEL`. `index`, an int32 scalar, then picks the layer, and is clamped.
    has_c, has_alpha and so on (bool): which optional buffers follow `a` and `b`.
    blocks (int64 array): for each label, how many neighbours share a scale and a zero. Labels past
        its end have 1. Each scale and zero has ceil(size / block) entries there, or is broadcast.
    packed_label (int64): the axis along which the narrow operand is packed, or -1. Its length is
        taken from the result or the other operand.
    packed_type (str): the codes that it holds: "int4", "uint4" or "float4_e2m1fn"; else "".
    alpha, beta (f64): the values used when the buffer is absent, as f32 or int32.
    precision (str): "full"; "tf32", which lets f32 operands be rounded to tf32; "f16", which asks
        for f16 operands to be summed in f16; or "fast", which lets fp8 sums stay in the tensor
        cores' short accumulator. Slices of K are still added in f32, and the reference kernel is
        always "full".
    activation (str): "relu", "gelu", "gelu_exact", "silu", "tanh", "sigmoid", or "" for none.
    gated, saves (bool): as above.
    halved_label (int64, optional): of a gated product, an axis of `d` that `a` lacks, and along
        which `b` is twice as long. The gate's weight is its first half, and `up` its second. A half
        holds whole blocks, whole runs of packed codes and whole bytes.
    gate_is_second (bool): swaps those halves.
    kernel (str): a glob that restricts the planner, or "" for its own choice.
    split_k (int64): the slices in which K is summed, or 0 for the planner's choice.
    batch_invariant (bool): makes that choice depend on K alone. With a narrow operand, or 8-bit
        ones that are not summed exactly, it is one slice. No `_postscaled` or `_split` kernel runs.
    share (f64): the part of the GPU that it is planned for, above 0 and at most 1.
    presplit (str, optional): "a" or "b". A last operand then holds what `jaxgemm_presplit` made of
        that one. It changes neither the kernel nor the bits. Some plans ignore it.

The `jaxgemm_presplit` target splits `x`, f32 `[outer, K, inner]` and not empty, as the plan of a
`_split` kernel would. Its result is a uint32 vector of `Plan.presplit_bytes`: the terms and notes
of each line along K. On any GPU but Hopper it writes nothing. It is not in `kernel_counts`.

The `jaxgemm_grouped` target computes one such product for each group of a ragged axis. Its operands
are the product's, then `sizes`, then `offset` if it has one. Its results are the product's, with a
workspace that is never empty. `d` is not empty, nor is K. Ragged rows take the whole epilogue but
the gate, with operands that all groups share. A ragged K takes none of it.
`sizes` is int32 `[batch, all groups]`, not empty. The ragged axis is `batch` equal segments, and a
    row of `sizes` divides each from its start. A negative size counts as 0, and a group ends where
    its segment does at the latest. The whole axis may be up to `MOST_RAGGED_ROWS` long.
`offset` is int32 `[batch]`, or 0 if absent. Only groups `offset` to `offset + groups - 1` are
    computed. Any of those that `sizes` does not have is empty.
Attributes: `product0` as above, with no index or gate, and a `split_k` of 0 or 1;
    `has_offset` (bool); `groups` (int64); and `ragged` (str), one of:
    "rows": `d[m] = a[m] . b[group of m]`, and an empty sum for a row in no computed group. `d` is
        `[M, N]` and `a` is `[M, K]`. `b` is `[K, N]` or `[N, K]`, stacked on a first axis labelled
        `STACK_LABEL`, as are its scales unless the groups share them. The stack has `groups`
        layers, which the segments share, or `batch * groups`. Only `b` may be narrow; two 8-bit
        operands must be fp8, or int8 with no scales.
    "depth": `d[g] = a[rows of g]^T . b[rows of g]`. `d` is `[batch * groups, M, N]`, `a` is
        `[K, M]` and `b` is `[K, N]`, both f16, bf16, f32 or int8.

The `jaxgemm_conv` target is a 2-D convolution on Hopper, summed in f32, with no workspace. Its
operands are `x`, `[N, H, W, C]`, and `w`, both f16 or both bf16. Its result is `y`, `[N, P, Q, O]`,
in f16, bf16 or f32. None is empty. Along each spatial axis, `y[p]` is the sum over the taps `r` of
`x[(p * stride + r * tap_dilation - padding) / input_dilation] . w[r]`, where that index is whole
and inside `x`. So `y`'s shape stands for the padding at the far end. Attributes:
    strides, input_dilation, tap_dilation, padding (int64 arrays of 2): along H, then W. Padding
        may be negative; the others are from 1 to `MOST_CONV_STEP`.
    flips (bool): takes `w[-1 - r]` in place of `w[r]`, along both axes.
    contracts_last (bool): `w` is `[R, S, O, C]` and not `[R, S, C, O]`. Such kernels are named
        `_dgrad_`, since a data gradient reads its HWIO filter so, and the others `_fprop_`.
    kernel (str): as above.
`MOST_CONV_EXTENT` limits each dilated size, padding and reach, `N * P * Q` and `R * S * C`.
Every kernel gives the same bits, whatever N is.

The `jaxgemm_quantize` target rounds `x` (f16, bf16 or f32; dense, row-major, not empty) to fp8. Its
results are the codes (float8_e4m3fn or float8_e5m2) and an f32 scale for each block. On any GPU but
Hopper a slow reference kernel runs. It is not in `kernel_counts`. Attributes:
    block_rows, block_columns (int64): the block along the last two axes: 1 by at most 32768,
        128 by 1, or 128 by 128.
    largest_scale (f32): no scale is above it.
"""

from collections.abc import Sequence

class Operand:
    def __init__(
        self,
        dtype: str,
        shape: Sequence[int],
        axes: Sequence[int],
        address: int = 0,
        twins: Sequence[int] = (),
    ) -> None:
        """`dtype` is NumPy's name for it; `axes` holds the labels.

        `twins` are the addresses of buffers laid out alike: `up` for `b`, its scale and zero for
        those of `b`, and what is saved for `d`. `plan` takes them for aligned if they are left out.
        """

class Grouping:
    def __init__(
        self,
        ragged: str,
        batch: int,
        all_groups: int,
        groups: int,
        sizes_address: int = 0,
        offset_address: int = 0,
    ) -> None:
        """That of a `jaxgemm_grouped` call. Only `launch_for_test` needs the addresses."""

class Window:
    def __init__(
        self,
        *,
        strides: Sequence[int],
        input_dilation: Sequence[int],
        tap_dilation: Sequence[int],
        padding: Sequence[int],
        flips: bool,
        contracts_last: bool,
    ) -> None:
        """The attributes of a `jaxgemm_conv` call."""

class Device:
    name: str
    compute_capability: int  # 90 for Hopper
    sm_count: int
    shared_memory_bytes: int
    l2_bytes: int
    memory_bytes_per_second: float  # the data sheet's peak

    def __init__(
        self,
        name: str,
        compute_capability: int,
        sm_count: int,
        shared_memory_bytes: int,
        l2_bytes: int,
        memory_bytes_per_second: float,
    ) -> None: ...

class Kernel:
    name: str
    family: str  # "wgmma", "mma", "wmma", "simt" or "dp4a"
    instance: int  # its row among the compiled tiles of its kind, which many names may share
    code: int  # the address of its compiled kernel; 0 for the direct and the reference kernels
    architecture: int  # the least compute capability; 90 means Hopper alone
    dtype: str  # of a and b, or of the wide one; "" if it takes any. See `dtypes` for 8-bit ones.
    dtypes: list[str]  # that each of a and b may be, in a dense kernel
    precision: str  # that it follows: "full", "tf32", "f16" or "fast"
    narrow: str  # the narrow operands that it takes: "any", "packed", "bytes", or "" if it is dense
    layout: str  # the unit-stride axes of a and b: "kk", "kn", "mk" or "mn"; "" if it takes any
    tile: tuple[int, int, int]
    cluster: tuple[int, int]
    ragged: str  # "rows" or "depth" if it takes only that; "any" if both; "" if it is not grouped
    alignment_bytes: int  # that it needs of both a and b
    load_bytes: tuple[int, int]  # of a and of b, in a dense threadblock kernel; else (0, 0)

class Plan:
    kernel: str  # "" if no kernel that matches the glob can run the problem
    reason: str  # why that kernel; without one, the whole error message
    rejected: dict[str, str]  # every other kernel that matches the glob, and why not
    estimates: dict[str, float]  # microseconds, for each matching kernel that can run it
    m: int
    n: int
    k: int
    batch: int
    workspace_bytes: int
    presplit_bytes: int  # of the terms that it reads in place of splitting; 0 if it reads none
    shared_bytes: int  # of a block
    split_k: int  # the slices of K, in whole steps: 32 for f32, 128 for 8-bit, 256 mixed, else 64
    reduction: str  # "none", "serial", "block", "cluster", "workspace" or "stream"
    # A `_split` kernel's offset in the workspace, and count, of a uint32 for each 128 x 128 tile of
    # the result. It is not 0 where the exact kernel took the tile over.
    exact_tiles: tuple[int, int]

class Candidate:
    name: str  # "KERNEL@LABEL", which as a `kernel` glob forces this plan

ROLES: tuple[str, ...]  # of a product's operands, in their order
REFERENCE_KERNEL: str
MOST_CONV_STEP: int
MOST_CONV_EXTENT: int
MOST_PRODUCTS: int
MOST_RAGGED_ROWS: int
STACK_LABEL: int
CUDA_VERSION: str  # of the toolkit that built the extension
ARCHITECTURES: list[str]

def plan(
    *,
    device: Device,
    kernel: str = "",
    split_k: int = 0,
    batch_invariant: bool = False,
    workspace_bytes: int | None = None,  # on hand; None for as much as the budget allows
    share: float = 1,
    presplit: str = "",
    **terms: object,
) -> Plan:
    """What the handler would run. Raises ValueError if the product is malformed.

    `terms` has an `Operand` for `d`, whose labels count up from 0, and for each of `ROLES` that is
    present. It may have the attributes `blocks`, `packed_label`, `packed_type`, `activation`,
    `precision`, `gated`, `saves`, `halved_label` and `gate_is_second`. With a `grouping`, the
    choice is among `grouped_kernels`, which have no reference kernel.
    """

def plan_conv(
    *, x: Operand, w: Operand, y: Operand, window: Window, device: Device, kernel: str = ""
) -> Plan:
    """The same among `conv_kernels`, which have no reference kernel. Labels are not read.

    `batch` counts the phases: the classes of `y`'s pixels that meet the same taps. `m` is the
    pixels of one, `n` is O, and `k` is `R * S * C`.
    """

def candidates(plan: Plan, device: Device, /) -> list[Candidate]:
    """What the planner would compare by estimate on `device`, if asked the same as for `plan`."""

def fitted_constants() -> dict[str, float]:
    """The cost models' constants, as "MODEL.NAME", with the values that were built in."""

def estimates(candidates: Sequence[Candidate], values: Sequence[float], /) -> list[float]:
    """Microseconds, were those constants to have these values. No product may run meanwhile."""

def kernels() -> list[Kernel]: ...
def conv_kernels() -> list[Kernel]:
    """Those of `jaxgemm_conv`. The `_align1` ones gather any window, size and address."""

def grouped_kernels() -> list[Kernel]:
    """Those of `jaxgemm_grouped`. Each has `_grouped` before the alignment in its name."""

def known_devices() -> list[Device]:
    """Cards that can be planned for without being present: T4, A100, L4, H100, H200 and B200."""

def query_device(ordinal: int) -> Device:
    """The facts that the handler plans with on that GPU. Raises RuntimeError on a CUDA error."""

def driver_version() -> str:
    """The newest CUDA version that the driver runs, such as "13.0"; "" without a driver."""

def cuda_handlers() -> dict[str, dict[str, object]]:
    """For each FFI target, the capsule of each stage. `prepare` loads what `execute` may launch."""

def cpu_test_handlers() -> dict[str, object]:
    """Capsules for tests without a GPU: they plan for an H100, then run the reference."""

def launch_for_test(
    *,
    kernel: str = "",
    split_k: int = 0,
    workspace: int = 0,
    workspace_bytes: int = 0,
    **terms: object,
) -> str:
    """Runs `plan`'s product at raw addresses on the first GPU, waits, and names the kernel."""

def launch_conv_for_test(
    *, x: Operand, w: Operand, y: Operand, window: Window, kernel: str = ""
) -> str:
    """The same for a convolution."""

def kernel_counts() -> dict[str, int]:
    """How often a handler has chosen each kernel. Replays of a CUDA graph do not count."""

def kernel_loads() -> tuple[int, int]:
    """How many compiled kernels `prepare` has loaded, and how many were left to a first launch."""

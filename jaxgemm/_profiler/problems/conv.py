"""2-D convolutions of NHWC images by an HWIO filter, their data gradients, and their space."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax

import jaxgemm
from jaxgemm._profiler.problems.arrays import TYPES, Operand, Tensor
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.problems.spaces import KernelNames, Kernels, ProblemSpace, Size

FPROP, DGRAD = CONV_KINDS = ("fprop", "dgrad")
SAME = "same"

_BF16 = Tensor(TYPES["bf16"])


class Span(NamedTuple):
    """The forward convolution along H, or along W."""

    size: int
    taps: int
    stride: int = 1
    pad: int | str = SAME  # on each side
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def padding(self) -> tuple[int, int]:
        if isinstance(self.pad, int):
            return self.pad, self.pad
        total = max(self.reach - 1 - (self.size - 1) % self.stride, 0)
        return total // 2, total - total // 2

    @property
    def outputs(self) -> int:
        return max((self.size + sum(self.padding) - self.reach) // self.stride + 1, 0)


@dataclass(frozen=True)
class ConvProblem(Problem):
    """The sizes are the forward convolution's, whichever is asked for, under CUTLASS's letters.

    fprop: `A[N,H,W,C], B[R,S,C,K] -> D[N,P,Q,K]`
    dgrad: `A[N,P,Q,K], B[R,S,C,K] -> D[N,H,W,C]`
    """

    kind, kernel_table = "conv2d", "conv_kernels"
    size_heading, size_width = "NxHxWxC>K RxS/stride", 26

    conv_kind: str
    n: int
    c: int
    k: int
    spans: tuple[Span, Span]
    tensors: tuple[Tensor, Tensor, Tensor] = (_BF16, _BF16, _BF16)  # A, B and D

    @functools.cached_property
    def gemm(self) -> GemmProblem:
        """As if every tap met every pixel of the result."""
        (a, b, d), (*pixels, channels) = self.tensors, self.result.shape
        depth = self._taps * self.inputs[0].shape[-1]
        b = b.transposed if self.is_dgrad else b
        return GemmProblem(math.prod(pixels), channels, depth, a, b, d)

    @property
    def is_dgrad(self) -> bool:
        return self.conv_kind == DGRAD

    @property
    def size(self) -> str:
        y, x = self.spans
        stride = "" if y.stride == x.stride == 1 else f"/{self.along_both('stride')}"
        return f"{self.n}x{y.size}x{x.size}x{self.c}>{self.k} {y.taps}x{x.taps}{stride}"

    def along_both(self, field: str) -> str:
        """A field of the spans, as "2", or as "2x1" if H and W differ."""
        return "x".join(map(str, dict.fromkeys(self._each(field))))

    @property
    def variant(self) -> str:
        window = {name: self.along_both(name) for name in ("pad", "dilation")}
        parts = {"conv_kind": self.conv_kind, **window, **self._type_arguments}
        return " ".join(f"{name}={value}" for name, value in parts.items())

    def arguments(self) -> dict[str, int | float | str]:
        y, x = self.spans
        return {
            "conv_kind": self.conv_kind,
            **dict(zip("nhwck", (*self._image_shape, self.k), strict=True)),
            "r": y.taps,
            "s": x.taps,
            **{
                f"{name}_{axis}": getattr(span, name)
                for name in ("pad", "stride", "dilation")
                for axis, span in zip("hw", self.spans, strict=True)
            },
            **self._type_arguments,
        }

    @property
    def _type_arguments(self) -> dict[str, str]:
        names = (tensor.element.name for tensor in self.tensors)
        return dict(zip(("Activation", "Filter", "Output"), names, strict=True))

    def why_unsupported(self) -> str:
        a, b, d = (tensor.element for tensor in self.tensors)
        if any(tensor.layout != "row" for tensor in self.tensors):
            return "a convolution's tensors are nhwc"
        if a != b or a.bits != 16:
            return "a convolution needs two f16 operands, or two of bf16"
        if d != a and (self.is_dgrad or d != TYPES["f32"]):
            return "a convolution's result has its operands' type, or f32 for fprop"
        for axis, span in zip("HW", self.spans, strict=True):
            if not span.outputs:
                padded = span.size + sum(span.padding)
                return f"the filter spans {span.reach} along {axis}, and the padded image {padded}"
        return ""

    # Arrays

    def _each(self, field: str) -> tuple[Any, ...]:
        return tuple(getattr(span, field) for span in self.spans)

    @property
    def _image_shape(self) -> tuple[int, ...]:
        return self.n, *self._each("size"), self.c

    @property
    def _output_shape(self) -> tuple[int, ...]:
        return self.n, *self._each("outputs"), self.k

    @property
    def inputs(self) -> list[Operand]:
        a, b, _ = self.tensors
        return [
            Operand(a.element, self._output_shape if self.is_dgrad else self._image_shape),
            Operand(b.element, (*self._each("taps"), self.c, self.k)),
        ]

    @property
    def result(self) -> Operand:
        shape = self._image_shape if self.is_dgrad else self._output_shape
        return Operand(self.tensors[2].element, shape)

    # Cost

    @property
    def _taps(self) -> int:
        return int(math.prod(self._each("taps")))

    @property
    def flops(self) -> int:
        """The forward convolution's, so the zeros between a strided gradient's pixels are free."""
        return 2 * math.prod(self._output_shape) * self._taps * self.c

    @property
    def bytes(self) -> int:
        """A filter that is narrower than its stride leaves pixels unread."""
        if self.is_dgrad:
            return self.stored_bytes
        a, b = self.inputs
        read = (min(span.size, span.outputs * span.taps) for span in self.spans)
        return Operand(a.element, (self.n, *read, self.c)).bytes + b.bytes + self.result.bytes

    @property
    def reference_bytes(self) -> int:
        """f64 values and squares of each array, as much again for a tap, and the two bounds."""
        elements = sum(math.prod(operand.shape) for operand in (*self.inputs, self.result))
        return 32 * elements + 2 * self.result.bytes

    # Ways to compute it

    def with_jaxgemm(self, *inputs: Any) -> jax.Array:
        a, w = inputs
        if not self.is_dgrad:
            return self._forward(jaxgemm.conv_general_dilated, a, w)
        strides, padding, dilation = map(self._each, ("stride", "padding", "dilation"))
        return jaxgemm.conv_dgrad(
            a, w, self._image_shape, strides=strides, padding=padding, dilation=dilation
        )

    def with_xla(self, *inputs: Any) -> jax.Array:
        """The data gradient is JAX's own transpose, as `jax.grad` has it."""
        a, w = inputs
        forward = functools.partial(self._forward, jax.lax.conv_general_dilated, w=w)
        if not self.is_dgrad:
            return forward(a)
        return jax.linear_transpose(forward, self.result_shape)(a)[0]

    def _forward(self, convolve: Any, x: jax.Array, w: jax.Array) -> jax.Array:
        return convolve(
            x,
            w,
            self._each("stride"),
            self._each("padding"),
            rhs_dilation=self._each("dilation"),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            preferred_element_type=self.result.element.dtype,
        )


# A layer of ResNet-50.
DEFAULT_BATCH, DEFAULT_CHANNELS, DEFAULT_SPAN = 128, 128, Span(28, 3, 1, SAME, 1)
_CPU_BATCH = 1


@dataclass(frozen=True)
class ConvSpace(ProblemSpace):
    """`n` counts images, and `k` filters."""

    problem_type: ClassVar[type[Problem]] = ConvProblem
    unused_flags: ClassVar[frozenset[str]] = frozenset(
        field.name for field in dataclasses.fields(ProblemSpace)
    ) - set("nkabc")

    conv_kind: Sequence[str]
    channels: Sequence[int]
    h: Sequence[int]
    w: Sequence[int]
    r: Sequence[int]
    s: Sequence[int]
    stride_h: Sequence[int]
    stride_w: Sequence[int]
    pad_h: Sequence[int | str]
    pad_w: Sequence[int | str]
    dilation_h: Sequence[int]
    dilation_w: Sequence[int]

    def for_a_cpu(self) -> "ConvSpace":
        return replace(self, n=self.n or (_CPU_BATCH,))

    def problems(
        self, kernels: Kernels, default_sizes: Sequence[Size], seed: int
    ) -> Iterator[tuple[Problem, KernelNames]]:
        channels = (given or [DEFAULT_CHANNELS] for given in (self.channels, self.k))
        sizes = list(itertools.product(self.n or [DEFAULT_BATCH], *channels))
        for kind, tried in self._kinds(kernels).items():
            # A kernel may choose the types, but every filter lies as HWIO.
            as_laid = tried and [replace(kernel, unit_strides="kn") for kernel in tried]
            for types, names in replace(self, n=(), k=()).gemms(as_laid, ()):
                for spans, (n, c, k) in itertools.product(self._spans(), sizes):
                    problem = ConvProblem(kind, n, c, k, spans, (types.a, types.b, types.c))
                    yield problem, names

    def _kinds(self, kernels: Kernels) -> dict[str, Kernels]:
        """If the flags leave the kind open, each kernel gets the one in its name."""
        if self.conv_kind or kernels is None:
            return dict.fromkeys(self.conv_kind or CONV_KINDS, kernels)
        named = {kind: [x for x in kernels if f"_{kind}_" in x.name] for kind in CONV_KINDS}
        return {kind: own for kind, own in named.items() if own}

    def _spans(self) -> Iterator[tuple[Span, Span]]:
        """What the flags leave open along W is as along H."""
        along_h = self.h, self.r, self.stride_h, self.pad_h, self.dilation_h
        along_w = self.w, self.s, self.stride_w, self.pad_w, self.dilation_w
        for y in _varied(DEFAULT_SPAN, along_h):
            yield from ((y, x) for x in _varied(y, along_w))


def _varied(default: Span, flags: Sequence[Sequence[int | str]]) -> Iterator[Span]:
    values = (given or [value] for given, value in zip(flags, default, strict=True))
    return itertools.starmap(Span, itertools.product(*values))

"""A 2-D convolution of NHWC images by an HWIO filter, or its data gradient."""

import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax

import jaxgemm
from jaxgemm._base import extension
from jaxgemm._profiler.checking.verification import Bounds
from jaxgemm._profiler.problems import conv_reference
from jaxgemm._profiler.problems.arrays import TYPES, Tensor
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.problems.operand import Operand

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

    kind: ClassVar[str] = "conv2d"
    size_heading: ClassVar[str] = "NxHxWxC>K RxS/stride"
    size_width: ClassVar[int] = 26

    conv_kind: str
    n: int
    c: int
    k: int
    spans: tuple[Span, Span]
    tensors: tuple[Tensor, Tensor, Tensor] = (_BF16, _BF16, _BF16)  # A, B and D

    @staticmethod
    def native_kernels() -> list[Any]:
        return list(extension.native().conv_kernels())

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
        dx: jax.Array = jax.linear_transpose(forward, self.result_shape)(a)[0]
        return dx

    def _forward(self, convolve: Any, x: jax.Array, w: jax.Array) -> jax.Array:
        y: jax.Array = convolve(
            x,
            w,
            self._each("stride"),
            self._each("padding"),
            rhs_dilation=self._each("dilation"),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            preferred_element_type=self.result.element.dtype,
        )
        return y

    def bounds(self, *inputs: Any, **rules: jax.Array) -> Bounds:
        a, w = inputs
        return conv_reference.bounds(self, a, w, rules["strict"])

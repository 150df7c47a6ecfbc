"""Seeded problems of every kind, as the arguments of the extension's `plan` and `plan_conv`."""

import math
from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple

Arguments = dict[str, Any]

# Labels of the axes. The result has the first three, so the others are contracted.
_BATCH, _M, _N, _K, _OUTER_K = range(5)
_STACK = -1
_HALVES = ("bfloat16", "float16")
_WIDE = (*_HALVES, "float32")
_FP8 = ("float8_e4m3fn", "float8_e5m2")
_NIBBLES = ("int4", "uint4", "float4_e2m1fn")
_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4, "int32": 4}


class Buffer(NamedTuple):
    dtype: str
    shape: list[int]
    axes: list[int]
    address: int


def _size(rng: Random, most: int = 16384) -> int:
    size = round(math.exp(rng.uniform(0, math.log(most))))
    unit = rng.choice([1, 8, 64, 128, 128, 256])
    return -(-size // unit) * unit


class _Draw:
    """Draws the buffers of one product, whose axes have `sizes`."""

    def __init__(self, rng: Random, *, is_plain: bool = False) -> None:
        self.rng = rng
        self.sizes = {_M: _size(rng), _N: _size(rng), _K: _size(rng, 65536)}
        for label, chance in ((_BATCH, 0.15), (_OUTER_K, 0.05), (_STACK, 0.05)):
            self.sizes[label] = rng.randint(2, 12) if not is_plain and self.chance(chance) else 1
        self.is_misaligned = self.chance(0.2)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def buffer(self, dtype: str, axes: list[int], lengths: dict[int, int] | None = None) -> Buffer:
        offset = self.rng.choice([0, 1, 2, 4]) * _BYTES.get(dtype, 1) if self.is_misaligned else 0
        return Buffer(dtype, [(self.sizes | (lengths or {}))[x] for x in axes], axes, offset)

    def axes(self, free: int) -> list[int]:
        """Of a or b, in either layout."""
        outer = [_STACK] if free == _N else []
        if free == _M or self.chance(0.7):
            outer.append(_BATCH)
        first, second = self.rng.sample([free, _K], 2)
        return [*outer, _OUTER_K, first, second]

    def scales(self, dtype: str, axes: list[int], blocks: dict[int, int]) -> Buffer:
        """With one element along each axis that `blocks` leaves out."""
        lengths = {x: -(-self.sizes[x] // blocks[x]) if x in blocks else 1 for x in axes}
        return self.buffer(dtype, axes, lengths)

    def result(self, dtype: str, *, may_gate: bool) -> Arguments:
        """And the epilogue that leads to it."""
        rng = self.rng
        terms: Arguments = {"d": self.buffer(dtype, [_BATCH, _M, _N])}
        if self.sizes[_STACK] > 1:
            terms["index"] = Buffer("int32", [], [], 0)
        if self.chance(0.55):
            return terms
        is_float = dtype != "int32"
        terms["activation"] = rng.choice(["", "relu", *["gelu", "gelu_exact", "silu"] * is_float])
        terms["saves"] = is_float and self.chance(0.2)
        if may_gate and self.chance(0.3):
            return terms | {"gated": True}
        optional = {
            "c": self.buffer(dtype, [_BATCH, _M, _N]),
            "bias": self.buffer(dtype, [rng.choice([_N, _N, _M])]),
            "alpha": self.buffer("float32" if is_float else "int32", []),
        }
        return terms | {role: buffer for role, buffer in optional.items() if self.chance(0.4)}


def _labelled(blocks: dict[int, int]) -> list[int]:
    return [blocks.get(label, 1) for label in range(_K + 1)]


def _floats(draw: _Draw, a_axes: list[int], b_axes: list[int]) -> Arguments:
    dtype = draw.rng.choice(["bfloat16", *_WIDE])
    lower = {"float32": ["full", "tf32"], "float16": ["full", "full", "f16"]}
    return {
        "a": draw.buffer(dtype, a_axes),
        "b": draw.buffer(dtype, b_axes),
        "precision": draw.rng.choice(lower.get(dtype, ["full"])),
    }


def _bytes(draw: _Draw, a_axes: list[int], b_axes: list[int]) -> Arguments:
    rng = draw.rng
    types = rng.choice([_FP8, _FP8, ("int8",), ("int8", "uint8")])
    terms: Arguments = {
        "a": draw.buffer(rng.choice(types), a_axes),
        "b": draw.buffer(rng.choice(types), b_axes),
        "precision": "fast" if types == _FP8 and draw.chance(0.3) else "full",
    }
    if draw.chance(0.7 if types == _FP8 else 0.3):
        blocks = rng.choice(
            [{}, {_M: 1, _N: 1}, {_M: 1, _N: 128, _K: 128}, {_M: 1, _N: 1, _K: 128}, {_K: 32}]
        )
        terms["a_scale"] = draw.scales("float32", a_axes, blocks)
        terms["b_scale"] = draw.scales("float32", b_axes, blocks)
        terms["blocks"] = _labelled(blocks)
    return terms


def _codes(draw: _Draw, a_axes: list[int], b_axes: list[int], narrow: str = "b") -> Arguments:
    rng = draw.rng
    wide, code = rng.choice(_HALVES), rng.choice(["int8", "uint8", *_FP8, *_NIBBLES, "uint4"])
    axes, free = (b_axes, _N) if narrow == "b" else (a_axes, _M)
    terms: Arguments = {"a": draw.buffer(wide, a_axes), "b": draw.buffer(wide, b_axes)}
    terms[narrow] = draw.buffer(code, axes)
    if code in _NIBBLES and draw.chance(0.8):
        packed = axes[-2]
        terms[narrow] = draw.buffer("uint8", axes, {packed: -(-draw.sizes[packed] // 16) * 8})
        terms |= {"packed_label": packed, "packed_type": code}
    groups = [{free: 1, _K: group} for group in (16, 32, 64, 128, 128, 256)]
    blocks = rng.choice([{free: 1}, {free: 128, _K: 128}, {free: 128, _K: 1}, *groups])
    scale = rng.choice([wide, wide, "float32"])
    if code == "float4_e2m1fn":
        blocks, scale = {free: 1, _K: 32}, "float8_e8m0fnu"
    if draw.chance(0.9):
        terms |= {"scale": draw.scales(scale, axes, blocks), "blocks": _labelled(blocks)}
        if "int" in code and draw.chance(0.4):
            terms["zero"] = draw.scales(rng.choice(["uint8", "int8", wide]), axes, blocks)
    return terms


def _result_type(rng: Random, terms: Arguments) -> str:
    if "int" in terms["a"].dtype and "int" in terms["b"].dtype and "a_scale" not in terms:
        return "int32"
    return rng.choice([terms["a"].dtype if terms["a"].dtype in _WIDE else "bfloat16", *_WIDE])


def _request(draw: _Draw, *, may_split: bool = True) -> Arguments:
    rng = draw.rng
    globs = ["sm90_*", "sm80_*", "sm75_*", "*wmma*", "*direct*", "*packed*", "*pingpong*", "*128x*"]
    options = {
        "kernel": rng.choice(globs),
        "split_k": rng.choice([1, 2, 3, 8, 40]) if may_split else 1,
        "batch_invariant": True,
        "workspace_bytes": rng.choice([0, 1 << 20]),
        "share": rng.choice([0.1, 0.5]),
    }
    return {name: value for name, value in options.items() if draw.chance(0.08)}


def _product(rng: Random, operands: Callable[..., Arguments]) -> Arguments:
    draw = _Draw(rng)
    roles = {"narrow": "a"} if operands is _codes and draw.chance(0.15) else {}
    terms = operands(draw, draw.axes(_M), draw.axes(_N), **roles)
    terms |= draw.result(_result_type(rng, terms), may_gate=operands is not _bytes and not roles)
    return terms | _request(draw)


def _grouped(rng: Random) -> Arguments:
    draw = _Draw(rng, is_plain=True)
    groups = rng.choice([2, 8, 16, 64, 256])
    if draw.chance(0.25):
        ragged, draw.sizes[_BATCH] = "depth", groups
        terms = _floats(draw, [_K, _M], [_K, _N])
    else:
        ragged, draw.sizes[_STACK] = "rows", groups
        operands: Callable[..., Arguments] = rng.choice([_floats, _bytes, _codes])
        terms = operands(draw, [_M, _K], [_STACK, *rng.sample([_K, _N], 2)])
    terms["d"] = draw.buffer(_result_type(rng, terms), [_BATCH, _M, _N])
    return terms | {"grouping": (ragged, 1, groups, groups)} | _request(draw, may_split=False)


def _convolution(rng: Random) -> Arguments:
    draw, dtype = _Draw(rng), rng.choice(_HALVES)
    images, side, taps = rng.choice([1, 8, 64]), rng.randint(4, 112), rng.choice([1, 3, 3, 7])
    channels, outputs = (rng.choice([3, 20, 64, _size(rng, 1024)]) for _ in range(2))
    stride, dilation = rng.choice([(1, 1), (1, 1), (2, 1), (1, 2), (9, 1)])
    result_side, contracts_last = -(-side * dilation // stride), draw.chance(0.5)
    shapes = {
        "x": [images, side, side, channels],
        "w": [taps, taps, *([outputs, channels] if contracts_last else [channels, outputs])],
        "y": [images, result_side, result_side, outputs],
    }
    window = {
        "strides": [stride] * 2,
        "input_dilation": [dilation] * 2,
        "tap_dilation": [rng.choice([1, 1, 2])] * 2,
        "padding": [taps // 2] * 2,
        "flips": contracts_last,
        "contracts_last": contracts_last,
    }
    buffers = {role: draw.buffer(dtype, [])._replace(shape=shape) for role, shape in shapes.items()}
    return buffers | {"window": window}


KINDS: dict[str, Callable[[Random], Arguments]] = {
    "dense": lambda rng: _product(rng, _floats),
    "bytes": lambda rng: _product(rng, _bytes),
    "mixed": lambda rng: _product(rng, _codes),
    "grouped": _grouped,
    "conv": _convolution,
}

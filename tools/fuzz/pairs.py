"""The types of a product's two operands, and the error that their arithmetic is allowed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np

from jaxgemm._profiler.checking import verification
from jaxgemm._profiler.checking.verification import Estimate
from jaxgemm._profiler.problems.arrays import TYPES, find_type
from tools.fuzz.cases import Dice
from tools.fuzz.operands import Operand, Scaling
from tools.fuzz.oracles.arrays import Shape

HALVES = ("bfloat16", "float16")
FLOATS = (*HALVES, "float32")
BYTES = ("int8", "uint8")
NIBBLES = ("int4", "uint4")
FP8 = ("float8_e4m3fn", "float8_e5m2")
FP4, E8M0 = "float4_e2m1fn", "float8_e8m0fnu"
F16_SUMS, FAST_SUMS, AS_BF16 = "F16_F16_F16", "ANY_F8_ANY_F8_F32_FAST_ACCUM", "BF16_BF16_F32"

# Rounding each term by at most u moves a sum by over 6 u times the terms' norm with a chance below
# 3e-8 (Hoeffding), and far more rarely for errors that are uniform. The slack has twice the norm.
_ROUNDINGS = 3

Bilinear = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Storage:
    """How an operand is held, whatever its shape."""

    dtype: str
    scale: str | None = None
    block: tuple[int | None, int | None] = (None, None)  # along K, and along the free axis
    zero: str | None = None
    act_order: bool = False

    def operand(self, shape: Shape, depth_axis: int, free_axis: int | None) -> Operand:
        """The axes count from the end."""
        if self.scale is None:
            return Operand(self.dtype, shape)
        along = {free_axis: self.block[1], depth_axis: self.block[0]}
        block = tuple(along.get(axis, 1) for axis in range(-len(shape), 0))
        order_axis = depth_axis if self.act_order else None
        return Operand(self.dtype, shape, Scaling(self.scale, block, self.zero, order_axis))


@dataclass(frozen=True)
class Pair:
    a: Storage
    b: Storage
    word: str  # for these types in the kernels' names
    results: tuple[str, ...] = FLOATS
    precision: str | None = None

    def swapped(self) -> "Pair":
        return replace(self, a=self.b, b=self.a)

    def sums(
        self, product: Bilinear, a: np.ndarray, b: np.ndarray, k: int, whole: bool
    ) -> Estimate:
        """Of `k` terms each. An element's slack follows the size of its own terms."""
        exact = product(a, b)
        if whole or not (drift := self._drift(k)):
            return Estimate(exact, np.zeros(exact.shape))
        return Estimate(exact, drift * (2 * np.sqrt(product(a * a, b * b)) + abs(exact)))

    def _drift(self, k: int) -> float:
        a, b = find_type(self.a.dtype), find_type(self.b.dtype)
        assert a and b
        if a.is_integer and b.is_integer and not (self.a.scale or self.b.scale):
            return 0.0
        sums = TYPES[{F16_SUMS: "f16", FAST_SUMS: "fast"}.get(self.precision or "", "f32")]
        rounding = self._rounding(self.a, self.b) + self._rounding(self.b, self.a)
        return verification.accumulation_error(a, b, sums, k) + _ROUNDINGS * rounding

    def _rounding(self, own: Storage, other: Storage) -> float:
        """How far, relatively, an element may move on its way to the multiplier."""
        if own.scale:  # a weight takes the other operand's type; among codes, bf16 at worst
            wide = other.dtype if other.dtype in HALVES else "bfloat16"
            return float(jnp.finfo(wide).eps) / 2
        if own.dtype != "float32" or self.precision == "highest":
            return 0.0
        return 2.0**-8 if self.precision == AS_BF16 else 2.0**-11


def _word(half: str) -> str:
    return "bf16" if half == "bfloat16" else "f16"


def _against_half(dice: Dice, other: Callable[[str], Storage]) -> Pair:
    half = dice.one_of(*HALVES)
    return Pair(Storage(half), other(half), _word(half), (half, half, *FLOATS))


def halves(dice: Dice) -> Pair:
    return _against_half(dice, Storage)


def f16_sums(dice: Dice) -> Pair:
    return Pair(Storage("float16"), Storage("float16"), "f16acc", precision=F16_SUMS)


def true_f32(dice: Dice) -> Pair:
    f32 = Storage("float32")
    return Pair(f32, f32, "f32", ("float32", "float32", *FLOATS), "highest")


def rounded_f32(dice: Dice) -> Pair:
    """To tf32, to bf16, or to two bf16 terms."""
    pair = replace(true_f32(dice), word="tf32", precision=dice.one_of(None, "TF32_TF32_F32"))
    against_half = replace(pair, b=Storage(dice.one_of(*HALVES)), precision=None)
    return dice.one_of(
        pair, pair, pair, against_half, replace(pair, word="bf16", precision=AS_BF16)
    )


def _weights(dice: Dice, codes: str, block: tuple[int | None, int | None], order: bool) -> Pair:
    def storage(half: str) -> Storage:
        zero = None
        if "int" in codes and dice.chance(0.5):
            byte = "uint8" if codes.startswith("u") else "int8"
            zero = dice.one_of(byte, byte, byte, "int32", half, "float32")
        return Storage(codes, dice.one_of(half, half, *FLOATS), block, zero, order)

    return _against_half(dice, storage)


def raw_codes(dice: Dice) -> Pair:
    return _against_half(dice, lambda _: Storage(dice.one_of(*BYTES, *NIBBLES, *FP8, FP4)))


def channel_scales(dice: Dice) -> Pair:
    codes = dice.one_of(*BYTES, *NIBBLES, *FP8)
    return _weights(dice, codes, (None, dice.one_of(1, 1, None)), order=False)


def group_scales(dice: Dice, order: bool = False) -> Pair:
    codes = dice.one_of(*NIBBLES, *NIBBLES, *BYTES, FP8[0])
    return _weights(dice, codes, (dice.one_of(32, 64, 96, 128, 128, 256), 1), order)


def checkpoint_int4(dice: Dice) -> Pair:
    """As GPTQ and AWQ store them, which the fastest kernels are made for."""
    codes, zero = dice.one_of(("int4", None), ("uint4", "uint8"))
    block = (dice.one_of(32, 64, 128, 128, 256), 1)
    return _against_half(dice, lambda half: Storage(codes, half, block, zero))


def act_order(dice: Dice) -> Pair:
    return group_scales(dice, order=True)


def block_scales(dice: Dice) -> Pair:
    block = dice.one_of((128, 128), (128, 128), (1, 32), (64, 24), (5, 64))
    return _weights(dice, dice.one_of(*BYTES, *NIBBLES, *FP8), block, order=False)


def mxfp4(dice: Dice) -> Pair:
    return _against_half(dice, lambda _: Storage(FP4, E8M0, (32, 1)))


def signed_bytes(dice: Dice) -> Pair:
    return Pair(Storage("int8"), Storage("int8"), "int8", ("int32", "int32", "int32", *FLOATS))


def integers(dice: Dice) -> Pair:
    a, b = (Storage(dice.one_of(*BYTES)) for _ in "ab")
    return replace(signed_bytes(dice), a=a, b=b)


def fp8(dice: Dice) -> Pair:
    a, b = (Storage(dice.one_of(*FP8)) for _ in "ab")
    return Pair(a, b, "fp8", precision=dice.one_of(None, None, FAST_SUMS))


def outer_scales(dice: Dice) -> Pair:
    pair = dice.one_of(integers, fp8)(dice)
    a, b = (
        replace(x, scale=dice.one_of(*FLOATS), block=(None, dice.one_of(1, 1, 24, None)))
        for x in (pair.a, pair.b)
    )
    return replace(pair, a=dice.one_of(a, a, pair.a), b=b, results=FLOATS)


def fp8_blocks(dice: Dice) -> Pair:
    depth = dice.one_of(128, 128, 256)
    a, b = (Storage(dice.one_of(*FP8), "float32", (depth, x)) for x in (1, dice.one_of(1, 128)))
    return Pair(a, b, "fp8")

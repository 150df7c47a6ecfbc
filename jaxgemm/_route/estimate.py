"""How long a dense product takes in a program, on the kernels and on XLA, in microseconds.

Our time is the planner's, with all that XLA then does around the kernel. XLA's is a roofline. It is
fitted in the planner's units and near XLA's best, since that varies up to fourfold between like
shapes: so a predicted gain is a least gain, and a product in doubt is left.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxgemm._base import dtypes
from jaxgemm._base.precision import FAST, input_type, is_full_f32, kernel_precision
from jaxgemm._product.arrays import RESULT, Labels
from jaxgemm._product.context import NO_COPYING, Copying
from jaxgemm._product.product import Product
from jaxgemm._product.steps import Applier
from jaxgemm._route.call import Call, Types, bytes_of, planned_sizes
from jaxgemm._route.fitted import CONSTANTS
from jaxgemm._route.rewrites import Rewrite
from jaxgemm._route.xla_copies import SPLIT_STEP, XlaCopies, splits_k

if TYPE_CHECKING:
    from jaxgemm._native import Device

Constants = Mapping[str, float]  # fitted.py says what each is

_VECTOR_BYTES = 16
_TILE = 64  # the least side at which the tensor cores reach their rate
_LEAST_TILE = 16
_UNROLLED = 4  # the most elements that a thread of a pass takes at once
_PADDED = ("fp8", "8_bit")  # cuBLAS takes no odd rows of these
_SLOW_IF_ODD = ("16_bit", "tf32")
_SUSTAINED_FLOPS, _SHARPNESS = 20e9, 8  # as in ffi/sm90/cost.h
_MARGIN, _MARGIN_MICROSECONDS = 1.07, 1  # of a gain that no error of the estimates explains
_DIRECT_LOSS = 1.1  # how many times faster XLA must be, to get a direct call
_WORST_DROP_IN = 0.8  # of plain JAX's speed, should XLA have taken in its neighbours
_USUAL = 1.05  # XLA's usual time over the least, which is what is estimated


def gains(ours: float, xla: float) -> bool:
    return xla > _MARGIN * ours + _MARGIN_MICROSECONDS


def loses(ours: float, xla: float) -> bool:
    return ours > _DIRECT_LOSS * _USUAL * xla


def may_lose(ours: float, xla: float) -> bool:
    """Where `ours` has the time that is at risk too."""
    return _WORST_DROP_IN * ours > _USUAL * xla


class Estimate(NamedTuple):
    ours: float
    xla: float  # for our own definition on XLA's ops, which keeps the sum wide for the steps
    plain: float  # for the program as it was written


@dataclasses.dataclass(frozen=True)
class XlaWork:
    """All that XLA's time depends on."""

    products: int  # that it launches
    multiply_adds: int  # of each, in whole tiles
    depth: int  # of a chain of sums; a product with a vector is summed as a tree
    arithmetic: str  # which names its rate
    wide_bytes: float  # that each reads
    codes: int  # that each widens as it reads them
    elements: int  # of each one's result
    is_aligned: bool
    has_odd_result: bool
    is_thin: bool
    copies: XlaCopies
    decoding_bytes: float  # that a pass moves for each, to apply the scales of groups
    result_bytes: float
    applier: Applier  # of its steps
    has_next_pass: bool  # which would take them in, in place of a pass of their own

    @classmethod
    def of(cls, product: Product, types: Types) -> XlaWork:
        sizes, context = planned_sizes(product, types), product.context
        result, products = product.result_sizes(sizes), 1 + product.gated
        if product.halves and context and context.is_two_dots:
            sizes, products = sizes | dict(enumerate(result)), 2
        batch, m, n, k = (_count(x, sizes) for x in (*product.groups(), product.contracted))
        elements = {x: _count(product.axes[x], sizes) for x in ("a", "b")}
        own = {x: product.element_type(x, types) for x in elements}
        multiplied, decoding_bytes = tuple(own.values()), 0.0
        if context and context.multiplies_as:
            multiplied = (context.multiplies_as,) * 2
            decoding_bytes = context.partial_sums * batch * m * n * context.sums_as.itemsize
            for role, share in context.decoded:
                own[role] = context.multiplies_as
                decoding_bytes += share * elements[role] * own[role].itemsize
        widens = not all(map(dtypes.is_narrow, multiplied))
        codes = [x for x in own if widens and dtypes.is_narrow(own[x])]
        rows = {x: _row(product, product.axes[x], sizes) for x in own}
        row_bytes = {x: _count(rows[x], sizes) * own[x].itemsize for x in own}
        result_row = _count(_row(product, product.result, sizes), sizes) * product.dtype.itemsize
        arithmetic = _arithmetic(product, *multiplied)
        splits = splits_k(batch, m, n, k)
        uneven = product.contracted if splits and k % SPLIT_STEP else ()
        padded = {x for x in own if row_bytes[x] % _VECTOR_BYTES or set(rows[x]) & set(uneven)}
        padded = padded if splits or arithmetic in _PADDED else set()
        tiles = _whole_tiles(m) * _whole_tiles(n) * _whole_tiles(k, _LEAST_TILE)
        has_tangent = context is not None and context.is_differentiated
        appliers = (x.applier(types, product.dtype, has_tangent) for x in product.steps)
        applier = max(appliers, default=Applier.CUBLAS)
        return cls(
            products=products,
            multiply_adds=batch * (m * n * k if min(m, n, k) == 1 else tiles),
            depth=k if min(m, n) > 1 else 0,
            arithmetic=arithmetic,
            wide_bytes=sum(elements[x] * own[x].itemsize for x in own if x not in codes),
            codes=sum(elements[x] for x in codes),
            elements=batch * m * n,
            is_aligned=not any(x % _VECTOR_BYTES for x in (*row_bytes.values(), result_row)),
            has_odd_result=result_row % _VECTOR_BYTES > 0,
            is_thin=min(m, n, k) < _TILE,
            copies=XlaCopies.of(product, types, sizes, padded, applier == Applier.PASS),
            decoding_bytes=decoding_bytes,
            result_bytes=math.prod(result) * product.dtype.itemsize,
            applier=applier,
            has_next_pass=context is not None and RESULT in context.beside_passes,
        )

    def time(self, sums_as: np.dtype, device: Device, constants: Constants = CONSTANTS) -> float:
        """If its product writes that type."""
        sum_bytes = self.elements * sums_as.itemsize
        each = self._busy(sum_bytes, device, constants) + self._start(device, constants)
        each += _moving(2 * self.copies.padded, device, constants) * constants["xla_padding"]
        total = self.products * each - saved_by_merging([self], device, constants)
        total += self.decoding_time(device, constants) + self._copying(device, constants)
        return total + self._finishing(sum_bytes, device, constants)

    def _at_power_limit(self, name: str, constants: Constants) -> float:
        """That factor, as far as it is large enough, and its type was measured there."""
        share = min(1, 2 * self.multiply_adds / _SUSTAINED_FLOPS) ** _SHARPNESS
        return constants.get(f"{name}_{self.arithmetic}", 1) ** share

    def _copying(self, device: Device, constants: Constants) -> float:
        copies = self.copies
        total = 2 * copies.layers * constants["xla_memory"] / _bytes_per_microsecond(device)
        transposing = sum(_pass(2 * size, device, constants) for size in copies.transposed)
        total += transposing * constants["xla_transposing"]
        total += _moving(2 * copies.joined, device, constants) * constants["xla_joined_copy"]
        return total + _moving(2 * copies.shuffled, device, constants) * constants["xla_shuffling"]

    def _finishing(self, sum_bytes: float, device: Device, constants: Constants) -> float:
        if self.applier == Applier.CUBLAS and sum_bytes <= self.result_bytes:
            return 0
        read = self.products * sum_bytes
        if self.has_next_pass:
            apart = _moving(max(read - self.result_bytes, 0), device, constants)
        else:
            apart = _pass(read + self.result_bytes, device, constants)
        apart *= self._at_power_limit("sustained_pass", constants)
        if self.applier == Applier.PASS:
            return apart
        wide, narrow = (self._busy(x, device, constants) for x in (sum_bytes, self.result_bytes))
        return min(apart, self.price_of_fusing(device, constants) - (wide - narrow))

    def least_time(self, device: Device) -> float:
        """That any kernel might take."""
        ideal = dataclasses.replace(self, is_aligned=True)
        return self.products * ideal._busy(self.result_bytes, device, CONSTANTS)

    def decoding_time(self, device: Device, constants: Constants = CONSTANTS) -> float:
        return self.decoding_bytes and _pass(self.products * self.decoding_bytes, device, constants)

    def price_of_fusing(self, device: Device, constants: Constants) -> float:
        """How much longer its own kernel takes than cuBLAS's, which takes in no neighbour."""
        memory, arithmetic = self._limits(self.result_bytes, device, constants)
        return max(memory, arithmetic * constants["xla_triton"]) - max(memory, arithmetic)

    def _start(self, device: Device, constants: Constants, busy: float | None = None) -> float:
        """Its time beyond that of its bytes or arithmetic. A long one hides its chain of sums."""
        busy = busy or self._busy(self.result_bytes, device, constants)
        # The next pass adds up the slices of a split K, for nothing.
        split = constants["xla_split"] - self.has_next_pass * constants["xla_launch"]
        waiting = min(self.depth * constants["xla_step"], split)
        return constants["xla_launch"] + math.hypot(busy, waiting) - busy

    def _busy(self, sum_bytes: float, device: Device, constants: Constants) -> float:
        least, most = sorted(self._limits(sum_bytes, device, constants))
        return most + least * constants["xla_exposed"]

    def _limits(
        self, sum_bytes: float, device: Device, constants: Constants
    ) -> tuple[float, float]:
        """The times of its bytes, and of its arithmetic."""
        moved = self.wide_bytes + self.codes * constants["xla_code_bytes"] + sum_bytes
        memory = moved * constants["xla_memory"] / _bytes_per_microsecond(device)
        rate = constants[f"xla_rate_{self.arithmetic}"] * device.sm_count * 1e6
        arithmetic = self.multiply_adds / rate * self._at_power_limit("xla_sustained", constants)
        if self.is_aligned:
            return memory, arithmetic
        if self.is_thin or self.arithmetic not in _SLOW_IF_ODD:
            return memory * constants["xla_odd_memory"], arithmetic
        slowing = constants["xla_odd_memory" if self.copies.pads else "xla_odd_tiles"]
        if self.arithmetic == "tf32" and not self.copies.pads:
            slowing += (constants["xla_odd_stores"] - slowing) * sum_bytes / moved
        return memory * slowing, arithmetic * constants["xla_odd_arithmetic"]


@dataclasses.dataclass(frozen=True)
class Work:
    """All that both times depend on."""

    xla: XlaWork
    kernel_time: float
    calls: float
    passes: tuple[float, ...]  # the bytes that each of XLA's moves, around the kernel
    joined: float  # the bytes of copies that passes make, which run anyway
    lost_passes: tuple[float, ...]  # those of passes that XLA's own product might take in
    passes_at_risk: tuple[float, ...]  # likewise around a drop-in, which cannot see them
    our_sums: np.dtype
    plain_sums: np.dtype
    copying: Copying

    @classmethod
    def of(cls, product: Product, types: Types, rewrites: Sequence[Rewrite], call: Call) -> Work:
        xla, context = XlaWork.of(product, types), product.context
        # A sibling counts for its share of the GPU, and of the call.
        calls = call.share * math.prod(rewrite.launches() for rewrite in rewrites)
        fusable = [x for x in context.fusable if x not in xla.copies.roles] if context else []
        lost = [2 * bytes_of(types[role]) for role in fusable if role in product.axes]
        if RESULT in fusable and xla.applier != Applier.PASS:
            lost.append(2 * xla.result_bytes)
        at_risk = [2 * xla.result_bytes, *[2 * xla.wide_bytes] * (xla.depth == 0)]
        is_bare = product.rounds_sum_on_xla or product.dtype.itemsize >= dtypes.FLOAT32.itemsize
        return cls(
            xla,
            calls * call.time,
            calls,
            tuple(moved for rewrite in rewrites for moved in rewrite.passes()),
            sum(rewrite.joined_bytes() for rewrite in rewrites),
            tuple(lost),
            tuple(at_risk) if product.as_called and not context else (),
            our_sums=product.dtype if is_bare else dtypes.FLOAT32,
            plain_sums=context.sums_as if context else product.dtype,
            copying=context.copying if context else NO_COPYING,
        )

    def estimate(self, device: Device, constants: Constants = CONSTANTS) -> Estimate:
        ours = self.kernel_time + self.calls * constants["call"] + self.copying.making
        if self.xla.has_odd_result:
            storing = self.xla.result_bytes * constants["odd_stores"]
            ours += max(storing / _bytes_per_microsecond(device) - self.kernel_time, 0)
            ours += self.calls * constants["odd_result"]
        ours += sum(_pass(moved, device, constants) for moved in self.passes)
        ours += joined_time(self.joined, device, constants)
        ours += sum(_unpadded(*x, device, constants) for x in self.xla.copies.padded_in_passes)
        ours += self.lost_fusion(device, constants)
        sums = self.our_sums, self.plain_sums
        times = (self.xla.time(dtype, device, constants) for dtype in sums)
        return Estimate(ours, *(self.copying.as_written + time for time in times))

    def time_at_risk(self, device: Device) -> float:
        return self._lost(self.passes_at_risk, device, CONSTANTS)

    def lost_fusion(self, device: Device, constants: Constants = CONSTANTS) -> float:
        return self._lost(self.lost_passes, device, constants)

    def _lost(self, passes: Sequence[float], device: Device, constants: Constants) -> float:
        lost = sum(_pass(moved, device, constants) for moved in passes)
        return max(0, lost * constants["lost_fusion"] - self.xla.price_of_fusing(device, constants))


def saved_by_merging(
    works: Sequence[XlaWork], device: Device, constants: Constants = CONSTANTS
) -> float:
    """XLA joins products that share an operand into one, which reads the others in place."""
    each = [x for x in works for _ in range(x.products)]
    busy = sum(x._busy(x.result_bytes, device, constants) for x in each)
    apart = sum(x._start(device, constants) for x in each)
    return apart - max(x._start(device, constants, busy) for x in works)


def time_around(rewrites: Sequence[Rewrite], device: Device) -> float:
    own = sum(pass_time(moved, device) for x in rewrites for moved in x.passes())
    return own + joined_time(sum(x.joined_bytes() for x in rewrites), device)


def joined_time(moved: float, device: Device, constants: Constants = CONSTANTS) -> float:
    """How much longer a pass takes if it also transposes, or cuts."""
    return _moving(moved, device, constants) * constants["joined_copy"]


def pass_time(moved: float, device: Device) -> float:
    return _pass(moved, device, CONSTANTS)


def _unpadded(elements: int, size: float, device: Device, constants: Constants) -> float:
    """How much longer a pass takes if its elements do not divide among threads in fours."""
    rate = constants["pass_elements"] * device.sm_count * math.gcd(elements, _UNROLLED)
    return max(0, elements / rate - _moving(2 * size, device, constants))


def _pass(moved: float, device: Device, constants: Constants) -> float:
    return constants["xla_launch"] + _moving(moved, device, constants)


def _moving(moved: float, device: Device, constants: Constants) -> float:
    return moved * constants["pass_memory"] / _bytes_per_microsecond(device)


def _bytes_per_microsecond(device: Device) -> float:
    return device.memory_bytes_per_second / 1e6


def _count(labels: Labels, sizes: Mapping[int, int]) -> int:
    return math.prod(sizes[label] for label in labels)


def _whole_tiles(size: int, most: int = _TILE) -> int:
    tile = most if size >= most else _LEAST_TILE
    return -(-size // tile) * tile


def _row(product: Product, labels: Labels, sizes: Mapping[int, int]) -> Labels:
    """Which of M, N and K an array's rows run along, once XLA has made matrices of it."""
    sides = (*product.groups()[1:], product.contracted)
    long = (label for label in reversed(labels) if sizes[label] != 1)
    return next((side for label in long for side in sides if label in side), ())


def _arithmetic(product: Product, a: np.dtype, b: np.dtype) -> str:
    scales = map(product.encoding.scale, product.encoding.roles) if product.encoding else ()
    if any(label in product.contracted for scale in scales for label in product.axes[scale]):
        return "16_bit"  # once it has dequantized them
    if is_full_f32(product.precision, a, b) or {a, b} - {dtypes.INT8} == {dtypes.UINT8}:
        return "f32"
    dtype = input_type(product.precision, a, b) or dtypes.FLOAT32
    if dtype in dtypes.FP8_TYPES and kernel_precision(product.precision, a, b) != FAST:
        return "fp8"
    return {1: "8_bit", 2: "16_bit"}.get(dtype.itemsize, "tf32")

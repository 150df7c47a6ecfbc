"""Two 8-bit operands on Hopper's kernels: codes, sums and scales."""

import itertools

import numpy as np
import pytest
from support import f64
from support.forcing import assert_each_exact
from support.fused_problem import Fused
from support.fused_values import FusedValues, base_offsets
from support.groups import each
from support.kernel_table import LAYOUTS, distinct_ways, kind
from support.modes import (
    BLOCK_SCALES,
    E4M3,
    E5M2,
    FAST_FP8,
    FP8,
    INT8,
    OUTER_SCALES,
    check_each_kind,
    on_each_kind,
)
from support.problems import RESULT_TYPES
from support.quantized_samples import every_code

from jaxgemm._base.devices import planning_device

pytestmark = pytest.mark.gpu

# Each leaves a short last block along every axis.
SIZES = [(144, 912, 272), (139, 771, 267)]
SCALED = {
    "int8 rows": (INT8, OUTER_SCALES["row and column"]),
    "fp8 rows": (FP8, OUTER_SCALES["row and column"]),
    "fast fp8 rows": (FAST_FP8, OUTER_SCALES["row and column"]),
    **{name: (FP8, BLOCK_SCALES[name]) for name in ["1x128, 128x128", "1x128 twice", "uneven"]},
}
each_scaled = pytest.mark.parametrize(("mode", "scales"), SCALED.values(), ids=list(SCALED))
each_8_bit_mode = each("mode", [INT8, FP8, FAST_FP8])


def pairs_of(mode):
    return list(itertools.product(["int8", "uint8"] if mode.is_integer else [E4M3, E5M2], repeat=2))


@each_8_bit_mode
def test_each_pair_of_types_on_each_width_of_tile(mode):
    for (a, b), layout in zip(pairs_of(mode), ["kkn", "kkm", "kkn", "kkm"], strict=True):
        problem = Fused(mode.matrices(272, 272, 272, layout, dtype=a, b_dtype=b))
        widths = {(kind(x.name)[0], x.tile): x.name for x in mode.able(problem)}
        FusedValues(problem).check(widths.values())
        check_each_kind(mode, mode.matrices(67, 131, 37, "mnm", dtype=a, b_dtype=b))


@each("mode", [FP8, FAST_FP8])
def test_every_fp8_code_keeps_its_value(mode):
    for dtype, other in pairs_of(mode):
        # One code a row, since NaN and inf spoil the whole of theirs.
        codes = np.zeros((256, 256), dtype)
        np.fill_diagonal(codes, every_code(dtype))
        ones = np.ones((256, 16), other)
        expected = np.tile(f64(every_code(dtype))[:, None], 16)
        assert_each_exact(on_each_kind(mode, codes, ones), expected)
        assert_each_exact(on_each_kind(mode, ones.T, codes), expected.T)


def test_the_error_of_fp8_sums_does_not_grow_with_their_depth():
    allowed = 128 * 2**-13  # a unit of the short accumulator for each term that it takes
    for k in (128, 16384):
        a, b = (np.abs(FP8.inexact(shape)) for shape in [(32, k), (k, 32)])
        for how, result in on_each_kind(FP8, a, b).items():
            np.testing.assert_allclose(result, f64(a) @ f64(b), rtol=allowed, err_msg=str(how))


def test_a_sum_past_31_bits_wraps():
    k = 2**17 + 4096
    a, b = np.full((3, k), -128, np.int8), np.full((k, 16), -128, np.int8)
    a[1], b[:, 1] = 127, 127
    exact = a.astype(np.int64) @ b
    assert exact.max() >= 2**31 and exact.min() < -(2**31)
    for split_k in (1, 3):
        for how, result in on_each_kind(INT8, a, b, split_k=split_k).items():
            np.testing.assert_array_equal(result, exact.astype(np.int32), str(how))


def test_a_float_result_rounds_the_exact_sum_once():
    # Past 2^24, where f32 would lose the low bits of each partial sum.
    a, b = (INT8.inexact(shape) & 127 | 96 for shape in [(24, 4096), (4096, 48)])
    for split_k in (1, 5, 16):
        results = on_each_kind(INT8, a, b, split_k=split_k, out_dtype="float32")
        assert_each_exact(results, f64(a) @ f64(b))


@each_8_bit_mode
def test_each_kind_and_type_of_scale_that_is_constant_along_k(mode):
    cases = itertools.product(OUTER_SCALES.values(), SIZES)
    for index, (scales, sizes) in enumerate(cases):
        a, b = pairs_of(mode)[index % 4]
        types = {"scale_dtype": RESULT_TYPES[index % 3], "out_dtype": RESULT_TYPES[index // 4]}
        layout = ["kkn", "mnn", "kkm", "knm", "mkn"][index % 5]
        product = mode.matrices(*sizes, layout, 2, dtype=a, b_dtype=b, **types, **scales)
        check_each_kind(mode, product)


@pytest.mark.parametrize("name", BLOCK_SCALES)
def test_each_kind_of_scale_that_varies_along_k(name):
    index, scales = list(BLOCK_SCALES).index(name), BLOCK_SCALES[name]
    a, b = pairs_of(FP8)[index % 4]
    types = {"dtype": a, "b_dtype": b, "out_dtype": RESULT_TYPES[index % 3]}
    for sizes, layout in [(SIZES[0], "kkn"), (SIZES[0], "knm"), (SIZES[1], LAYOUTS[index % 4])]:
        check_each_kind(FP8, FP8.matrices(*sizes, layout, 2, **types, **scales))
    check_each_kind(FP8, FP8.matrices(1, 129, 1, "kk", 2, **types, **scales))


@each_scaled
def test_every_name_scales_rightly_and_all_agree(mode, scales):
    # K goes round the deepest ring of stages.
    problem = Fused(mode.matrices(272, 2192, 304, "kk", out_dtype="float32", **scales))
    kernels = [kernel for kernel in mode.kernels if "padded" not in kind(kernel.name)]
    requests = [{"kernel": kernel.name, "split_k": 1} for kernel in kernels]
    FusedValues(problem).check(requests)
    FusedValues(problem, exact=False).assert_agree(requests)


@each_scaled
def test_scales_meet_their_own_slice_of_k_and_precede_the_epilogue(mode, scales):
    reductions = set()
    # The second count is too many for a cluster, and its slices cut blocks of 384.
    for sizes, layout, split_k in [((144, 1424, 272), "kk", 3), ((67, 1219, 139), "mnm", 10)]:
        product = mode.matrices(*sizes, layout, 2, c_dtype="float16", out_dtype="float32", **scales)
        problem = Fused(product, "gelu", "n", saves=True)
        kernels = [kernel for kernel in mode.kernels if kind(kernel.name)[1:] != ("padded",)]
        ways = distinct_ways(problem, [kernel.name for kernel in kernels], [split_k])
        FusedValues(problem).check(ways.values())
        FusedValues(problem, exact=False).assert_agree(ways.values())
        reductions |= {way[-1] for way in ways}
    assert reductions >= {"cluster", "workspace"}


@pytest.mark.parametrize("layout", ["kn", "kk"])
@pytest.mark.parametrize("name", [name for name, (mode, _) in SCALED.items() if mode == FP8])
def test_each_width_of_a_swapped_instruction_has_the_other_kernels_bits(name, layout):
    scales = SCALED[name][1]
    for m, n in [(1, 144), (9, 16), (16, 144), (17, 144), (32, 16), (33, 144), (72, 144)]:
        # K ends within the third run of four steps.
        problem = Fused(FP8.matrices(m, 1296, n, layout, out_dtype="float32", **scales))
        names = [x.name for x in FP8.able(problem) if kind(x.name) in [("swapped",), ("solo",)]]
        assert {kind(name) for name in names} == {("swapped",), ("solo",)}
        requests = [{"kernel": name, "split_k": 1} for name in names]
        FusedValues(problem).check(requests)
        FusedValues(problem, exact=False).assert_agree(requests)


@each_scaled
def test_several_tiles_a_block_each_with_its_own_scales(mode, scales):
    m = 128 * (planning_device(None).sm_count // 4 + 3) + 16
    problem = Fused(mode.matrices(m, 400, 784, "kk", out_dtype="bfloat16", **scales))
    widest = {kind(x.name)[0]: x.name for x in mode.able(problem)[::-1]}
    FusedValues(problem).check(widest.values())


def test_a_scale_for_each_column_of_a_result_far_narrower_than_the_tile():
    """A stage's table has an entry for every column of the tile, present or not."""
    # K goes round the deepest ring of stages, whose last table ends shared memory.
    for (m, n), layout in [((272, 16), "kkn"), ((144, 72), "kkn"), ((16, 272), "kkm")]:
        scales = BLOCK_SCALES["1x128 twice"]
        problem = Fused(FP8.matrices(m, 2192, n, layout, out_dtype="float32", **scales))
        names = [x.name for x in FP8.able(problem) if "padded" not in kind(x.name)]
        assert any("_128x256x" in name for name in names)
        FusedValues(problem).check([{"kernel": name, "split_k": 1} for name in names])


def test_scales_at_any_address():
    for scales in (OUTER_SCALES["row and column"], BLOCK_SCALES["1x128 twice"]):
        dtype = "float32" if "blocks" in scales else "bfloat16"
        problem = Fused(FP8.matrices(80, 400, 48, "kk", scale_dtype=dtype, **scales))
        values = FusedValues(problem)
        for offsets in base_offsets(problem)[2:]:
            values.check(FP8.of_each_kind(problem, offsets), offsets)

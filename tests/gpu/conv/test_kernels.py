"""Every convolution kernel: shapes, addresses and bits. Results start as NaN, in guard bands."""

import itertools

import numpy as np
import pytest
from support.conv_problem import Conv, ConvValues, check, conv_kernels
from support.forcing import bits
from support.fused_values import base_offsets
from support.guard_bands import assert_no_faults

from jaxgemm._base.devices import planning_device
from tools.fuzz.oracles.conv import Case

pytestmark = pytest.mark.gpu

DTYPES, LAYOUTS = ["bfloat16", "float16"], ["HWIO", "HWOI"]
SAME = ((1, 1), (1, 1))
each_layout = pytest.mark.parametrize("layout", LAYOUTS)

# Tiles cross rows and images, and the last is partial along the pixels and both kinds of channel.
AWKWARD = {
    "stride 1": ((5, 9, 13, 72), (3, 3), 264, (1, 1), SAME),
    "stride 2": ((5, 19, 22, 24), (3, 2), 136, (2, 2), ((0, 1), (1, 0))),
    "stride 3": ((7, 20, 23, 8), (2, 4), 72, (3, 3), ((2, 0), (1, 2)), (1, 1), (2, 1)),
    "round the ring": ((3, 10, 9, 200), (3, 3), 136, (1, 1), SAME),
    "one step": ((3, 10, 11, 8), (1, 1), 200),
    "unequal phases": ((5, 7, 9, 72), (3, 3), 200, (1, 1), SAME, (2, 2)),
    "phases with no tap": ((5, 7, 9, 136), (1, 1), 136, (1, 1), ((0, 1), (0, 0)), (2, 2)),
    "nine phases": ((6, 7, 8, 24), (2, 5), 72, (1, 1), ((1, 2), (3, 1)), (3, 3)),
}
WITH_F32_RESULTS = {"bfloat16": ("round the ring", "nine phases"), "float16": ("unequal phases",)}


def awkward(name, dtype, layout, out_dtype=""):
    """An HWOI filter is flipped, as in a data gradient."""
    return Conv(Case(*AWKWARD[name], layout=layout), dtype, layout == "HWOI", out_dtype)


def every_name(problem):
    return [kernel.name for kernel in problem.kernels()]


def test_these_tests_meet_every_name():
    for name in AWKWARD:
        forms = itertools.product(DTYPES, LAYOUTS)
        met = {x for form in forms for x in every_name(awkward(name, *form))}
        assert met == {kernel.name for kernel in conv_kernels()}, name


@each_layout
@pytest.mark.parametrize("name", AWKWARD)
def test_every_name_on_awkward_sizes(name, layout):
    problems = (
        awkward(name, dtype, layout, "float32" if name in WITH_F32_RESULTS[dtype] else dtype)
        for dtype in DTYPES
    )
    check(problems, every_name)


@each_layout
@pytest.mark.parametrize("dilation", [1, 2], ids=["one phase", "four phases"])
def test_several_waves_of_tiles(dilation, layout):
    # Each block takes a third tile, even of the tallest.
    images = 2 * planning_device(None).sm_count * 256 // (37 * 39) + 2
    shape = (images, 36 // dilation + 1, 38 // dilation + 1, 8)
    case = Case(shape, (3, 3), 8, (1, 1), SAME, (dilation,) * 2, layout=layout)
    check([Conv(case, flips=layout == "HWOI")], every_name)


@each_layout
def test_several_waves_of_wide_tiles_with_unequal_sums(layout):
    case = Case((9, 15, 15, 72), (3, 2), 520, (1, 1), SAME, (2, 3), layout=layout)
    check([Conv(case)], Conv.of_each_kind)


@each_layout
@pytest.mark.parametrize("features", [264, 320])
def test_a_last_wave_cut_into_pieces_that_end_past_the_edge(features, layout):
    def problem(images):
        return Conv(Case((images, 8, 8, 8), (1, 1), features, layout=layout))

    reports = []
    for kernel in problem(1).kernels():
        rows, columns, _ = kernel.tile
        down = planning_device(None).sm_count // -(-features // columns) + 3
        reports.append(ConvValues(problem(down * rows // 64)).faults([kernel.name]))
    assert_no_faults(*reports)


@each_layout
@pytest.mark.parametrize("channels", [1, 3, 4, 6, 8, 24, 72])
def test_few_or_odd_channels_on_each_side(channels, layout):
    def problem(features):
        dilation = (1, 1) if (channels + features) % 3 else (2, 1)
        case = Case((3, 6, 7, channels), (3, 3), features, (1, 1), SAME, dilation, layout=layout)
        return Conv(case, out_dtype="float32" if features in (3, 24) else "")

    check(map(problem, [1, 3, 4, 6, 8, 24, 72, 131]), Conv.of_each_loader)


@each_layout
@pytest.mark.parametrize("name", ["stride 2", "unequal phases"])
def test_misaligned_addresses(name, layout):
    reports = []
    for out_dtype in ("bfloat16", "float32"):
        problem = awkward(name, "bfloat16", layout, out_dtype)
        values = ConvValues(problem)
        # Only the gathering kernel reads misaligned operands, but all write such results.
        *operands, result, apart = base_offsets(problem)
        offsets = [result, apart] if out_dtype == "float32" else [*operands, result, {"d": 8}]
        reports += [values.faults(offsets=x) for x in [*offsets, {"a": 8, "b": 4}]]
    assert_no_faults(*reports)


@each_layout
@pytest.mark.parametrize("name", ["stride 3", "round the ring", "unequal phases", "nine phases"])
def test_no_kernel_or_address_changes_a_bit(name, layout):
    problem = awkward(name, "bfloat16" if layout == "HWOI" else "float16", layout, "float32")
    values, by_bits = ConvValues(problem, exact=False), {}
    runs = [(every_name(problem), None), *(([{}], x) for x in base_offsets(problem))]
    for requests, offsets in runs:
        for kernel, result in values.launch(requests, offsets):
            by_bits.setdefault(bits(result), []).append(f"{kernel} at {offsets}")
    assert len(by_bits) == 1, f"these sets differ in {problem}: {list(by_bits.values())}"
    np.testing.assert_allclose(result, values.expected, atol=0.01)  # of sums up to 200


@each_layout
@pytest.mark.parametrize("channels", [3, 24])
@pytest.mark.parametrize(
    "window",
    [
        ((3, 3), 16, (1, 1), SAME),
        ((2, 1), 16, (3, 2), ((0, 0), (-1, 1))),  # never reads some pixels
        ((3, 1), 16, (1, 1), ((1, 2), (0, 1)), (2, 2)),  # has phases with no tap
    ],
    ids=["dense", "strided", "phased"],
)
def test_nan_and_inf_reach_only_the_outputs_that_read_them(window, channels, layout):
    values = ConvValues(Conv(Case((7, 8, 9, channels), *window, layout=layout)))
    x = values.buffers["a"]
    x[2] = x[0, 0, 0] = x[4, 3, 5, -1] = x[6, -1, -1, 0] = np.nan
    x[5, 4, 1, 0] = x[5, 2, -1, -1] = np.inf
    assert np.isfinite(values.expected[[1, 3]]).all() and np.isnan(values.expected[2]).any()
    assert_no_faults(values.faults())

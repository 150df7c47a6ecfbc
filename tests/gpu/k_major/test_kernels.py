"""Hopper's tf32, int8, fp8 and split f32 kernels: every name, layout, address and reduction."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_as_accurate_as_xla
from support.forcing import assert_each_exact, assert_same_bits
from support.fused_problem import Fused
from support.fused_values import FusedValues, check_addresses_change_no_bit
from support.groups import EIGHT_LAYOUTS, each
from support.kernel_table import (
    LAYOUTS,
    distinct_ways,
    is_mixed,
    kind,
    on_tensor_cores,
    smallest_and_largest,
)
from support.modes import (
    E5M2,
    FAST_FP8,
    FP8,
    MODES,
    SPLIT_F32,
    TF32,
    check_each_kind,
    each_mode,
    each_unsplit_mode,
    on_each_kind,
)
from support.special_values import as_tf32, with_nan_and_inf, without_ties

from jaxgemm._base.devices import planning_device

pytestmark = pytest.mark.gpu


def sizes_of(mode, steps, excess=0):
    """M, K and N, which each end in a partial tile. Without an `excess` they are aligned."""
    return 144 + excess, steps * mode.step + 16 + excess, 272 + excess


def test_these_tests_meet_every_name(native):
    others = [x for x in native.kernels() if x.dtype not in ("float16", "bfloat16")]
    names = [x.name for x in others if on_tensor_cores(x.name) and not is_mixed(x.name)]
    assert sorted(names) == sorted(kernel.name for mode in MODES for kernel in mode.kernels)


@each_mode
def test_every_name_is_right_and_all_agree(native, mode):
    # K goes round the deepest ring of stages, and M leaves half of a cluster idle.
    sizes = 272, 17 * mode.step + 16, 304
    for layout, names in mode.names_by_layout().items():
        problem = Fused(mode.matrices(*sizes, layout, c_dtype=mode.out_dtype))
        requests = [{"kernel": name, "split_k": 1} for name in names]
        FusedValues(problem).check([*requests, native.REFERENCE_KERNEL])
        FusedValues(problem, exact=False).assert_agree(requests)


@pytest.mark.parametrize("excess", [0, 3], ids=["aligned", "odd"])
@each_mode
def test_eight_layouts(mode, excess):
    for layout in EIGHT_LAYOUTS:
        sizes = sizes_of(mode, 17 if layout == "mnn" else 3, excess)
        problem = Fused(mode.matrices(*sizes, layout, out_dtype=mode.out_dtype))
        # A result that runs along M only swaps the operands.
        is_swapped = layout[2] == "m"
        names = (
            mode.of_each_kind(problem) if is_swapped else smallest_and_largest(mode.able(problem))
        )
        FusedValues(problem).check([{"kernel": name, "split_k": 1} for name in names])


@each_mode
def test_neither_a_layout_nor_an_address_changes_a_bit(mode):
    m, k, n = sizes_of(mode, 4)
    a, b, results = mode.inexact((m, k)), mode.inexact((k, n)), {}
    misaligned = [{"a": 8, "d": 4}, {"b": 4}, {"a": 16 - a.itemsize, "b": a.itemsize}, {"b": 12}]
    for layout, offsets in zip(LAYOUTS, misaligned, strict=True):
        results |= on_each_kind(mode, a, b, layout) | on_each_kind(mode, a, b, layout, offsets)
    kinds = {kind(name) for name, *_ in results}
    assert kinds == {kind(kernel.name) for kernel in mode.kernels}
    assert_same_bits(results, next(iter(results.values())))


@each_mode
def test_each_class_of_pitch_and_of_batch_stride(mode):
    itemsize = jnp.dtype(mode.dtype).itemsize
    for excess in [size // itemsize for size in (8, 4, 2) if size >= itemsize]:
        m, k, n = 80, 2 * mode.step + excess, 48 + excess
        check_each_kind(mode, mode.matrices(m + excess, k, n, "mk"))
        # With 16 matrices interleaved row by row, every pitch is aligned but not the stride.
        check_each_kind(mode, mode.einsum("mbk,kbn->bmn", {"b": 16, "m": 24, "k": k, "n": n}))


@each_unsplit_mode
def test_the_planners_choice_has_the_same_bits_at_any_address(mode):
    for *sizes, layout in [(144, 592, 80, "kn"), (8, 4096, 144, "kk")]:
        check_addresses_change_no_bit(Fused(mode.matrices(*sizes, layout)))


@each_mode
def test_sizes_of_one_and_a_k_shorter_than_a_step(mode):
    sizes = [(1, 64, 1), (200, 80, 1), (1, 300, 133), (65, 3, 72), (129, 1, 200), (16, 16, 16)]
    for (m, k, n), layout in itertools.product(sizes, ["kk", "mn"]):
        if mode != SPLIT_F32 or k >= 64:
            check_each_kind(mode, mode.matrices(m, k, n, layout))


@each_mode
def test_several_tiles_a_block_and_many_matrices(mode):
    m = 128 * (planning_device(None).sm_count // 4 + 3) + 16
    out_dtype = mode.out_dtype if mode.is_integer else "bfloat16"
    for layout in ("kk", "mn"):
        problem = Fused(mode.matrices(m, 2 * mode.step + 16, 784, layout, out_dtype=out_dtype))
        # The widest tiles, of which there are still more than SMs.
        widest = {kind(x.name): x.name for x in sorted(mode.able(problem), key=lambda x: x.tile)}
        FusedValues(problem).check(widest.values())
    batch = 3000 if mode == SPLIT_F32 else 70000
    check_each_kind(mode, mode.matrices(2, 64 if mode == SPLIT_F32 else 16, 3, "kk", batch))


@each_mode
def test_broadcast_batches_and_two_contracted_axes(mode):
    sizes = {"b": 2, "m": 80, "n": 48, "o": 3}
    specs = ["bmk,kn->bnm", "mk,bnk->bmn", "bomk,bonk->bmn", "bomk,bokn->bmn", "bkom,bokn->bmn"]
    for spec, k in itertools.product(specs, [144, 75]):
        own = {axis: size for axis, size in (sizes | {"k": k}).items() if axis in spec}
        check_each_kind(mode, mode.einsum(spec, own))


@each_mode
def test_slices_meet_the_epilogue_once_and_have_the_same_bits_wherever_they_meet(mode):
    types, reductions = {"c_dtype": mode.out_dtype, "out_dtype": mode.sum_dtype}, set()
    # The second count is too many for a cluster.
    for (m, n), layout, split_k in [((144, 80), "kk", 3), ((67, 139), "mn", 10)]:
        product = mode.matrices(m, 10 * mode.step - m % 16, n, layout, **types)
        problem = Fused(product, "relu", "n", mode.out_dtype, saves=not mode.is_integer)
        ways = distinct_ways(problem, [kernel.name for kernel in mode.kernels], [split_k])
        FusedValues(problem).check(ways.values())
        FusedValues(problem, exact=False).assert_agree(ways.values())
        reductions |= {way[-1] for way in ways}
    others = {TF32: {"cluster", "serial"}, SPLIT_F32: set()}.get(mode, {"cluster"})
    assert reductions >= {"workspace", *others}


@each("mode", [TF32, FP8, FAST_FP8, SPLIT_F32])
def test_nan_and_inf_stay_in_their_own_row_and_column(mode):
    dtype = E5M2 if mode in (FP8, FAST_FP8) else mode.dtype
    for sizes, layout in itertools.product([(80, 176, 48), (67, 99, 37)], ["kk", "mn"]):
        a, b, expected = with_nan_and_inf(*sizes, dtype)
        assert_each_exact(on_each_kind(mode, a, b, layout), expected)


def test_tf32_rounds_the_operands_to_nearest_and_nothing_else():
    a, b = (without_ties(TF32.inexact(shape)) for shape in [(144, 336), (336, 80)])
    results = on_each_kind(TF32, a, b) | on_each_kind(TF32, a, b, "mn")
    first = next(iter(results.values()))
    assert_as_accurate_as_xla(first, as_tf32(a), as_tf32(b))
    assert_same_bits(results, first)
    identity = np.eye(336, dtype=np.float32)
    assert_each_exact(on_each_kind(TF32, a, identity, "kn"), as_tf32(a))
    assert_each_exact(on_each_kind(TF32, identity, b, "mk"), as_tf32(b))

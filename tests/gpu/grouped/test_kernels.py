"""Every grouped kernel and form: shapes, addresses and bits.

Results and workspaces start as NaN, between guard bands.
"""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from support.forcing import bits
from support.fused_values import base_offsets
from support.grouped_problem import family, grouped_kernels
from support.grouped_values import FORMS, MAIN, GroupedValues, check_each_kind, each_form
from support.guard_bands import assert_no_faults
from support.kernel_table import is_portable, kind, plans_of
from support.mixed_values import f32

from jaxgemm._base.devices import planning_device

pytestmark = pytest.mark.gpu

AWKWARD_SIZES = [0, 1, 15, 16, 17, 0, 0, 63, 64, 65, 257, 128, 127, 129, 256, 255, 3, 0]


def awkward(form):
    """Every tile ends up partial. Scales change along K, if the form has such scales."""
    has_blocks = form.is_mixed or form.einsum.blocks
    return form.split(AWKWARD_SIZES, past=137, k=256 if has_blocks else 80, n=272)


def deep(form):
    """Its sums go round the deepest ring of stages."""
    step = 128 // jnp.dtype(form.dtype_of("a")).itemsize
    depth = 3072 if form.is_mixed else 17 * step + 16
    if form.ragged == "depth":
        return form.split([3, depth + 5, 0, 70], past=9, k=144, n=80, has_wide_result=True)
    return form.split([3, 0, 150], past=9, k=depth, n=80, has_wide_result=True)


def test_these_tests_meet_every_name():
    met = {(x.name, form.ragged) for form in FORMS.values() for x in awkward(form).kernels()}
    offered = {
        (x.name, ragged)
        for x in grouped_kernels()
        for ragged in ("rows", "depth")
        if x.ragged in (ragged, "any")
    }
    assert met == offered


@each_form()
def test_every_name_on_awkward_sizes(form):
    problem = awkward(form)
    assert_no_faults(GroupedValues(problem).faults([x.name for x in problem.kernels()]))


@each_form([name for name in MAIN if not name.endswith("mn")])
def test_the_epilogue_reaches_every_row_in_a_group_or_not(form):
    for epilogue in (
        {"d_scale": "m", "bias": "n"},
        {"d_scale": "n"},
        {"d_scale": "mn", "bias": "m"},
    ):
        if form.out_dtype == "int32":
            epilogue = {"bias": epilogue["d_scale"]}
        problem = awkward(form).but(epilogue=epilogue)
        assert_no_faults(GroupedValues(problem).faults([x.name for x in problem.kernels()]))


@each_form()
def test_a_deep_sum_is_right_and_each_family_agrees_on_its_bits(form):
    problem, families = deep(form), {}
    # A portable kernel for packed codes or bytes sums in an order of its own.
    for x in problem.kernels():
        if not (is_portable(x.name) and x.narrow in ("packed", "bytes")):
            families.setdefault(family(x), []).append(x.name)
    inexact, reports = GroupedValues(problem, exact=False), [GroupedValues(problem).faults()]
    for names in (names for names in families.values() if len(names) > 1):
        by_bits = {}
        for name, result in inexact.launch(names):
            assert np.isfinite(f32(result)).all(), name
            by_bits.setdefault(bits(result), []).append(name)
        if len(by_bits) > 1:
            reports.append([f"these sets differ in {problem}:", *map(str, by_bits.values())])
    assert_no_faults(*reports)


@each_form()
def test_odd_sizes_and_sizes_of_one(form):
    check_each_kind(
        form.split([70, 0, 1, 131], past=3, k=259, n=139),
        form.split([5, 66], past=1, k=1, n=48),
        form.split([5, 66], k=144, n=1, has_wide_result=True),
        form.split([0, 1, 0], k=144, n=48),
        form.split([1], k=1, n=1),
    )


@each_form(MAIN)
def test_no_base_address_changes_a_bit(form):
    for k, n, sizes in [(384, 272, [150, 0, 3, 300]), (1024, 144, [2, 1, 0, 5])]:
        problem = form.split(sizes, past=7, k=k, n=n, offset=[1], held=3)
        values, differing = GroupedValues(problem, exact=False), []
        # Lowering sizes the workspace for aligned addresses.
        request = {"workspace_bytes": problem.plan().workspace_bytes}
        ((first, aligned),) = values.launch([request])
        assert np.isfinite(f32(aligned)).all() and aligned.any()
        for offsets in base_offsets(problem):
            ((name, result),) = values.launch([request], offsets)
            if bits(result) != bits(aligned):
                differing.append(f"{name} at {offsets} differs from {first}, in {problem}")
        assert_no_faults(differing)


@each_form(MAIN)
def test_each_kind_at_misaligned_addresses(form):
    problem = form.split([70, 0, 1, 131], past=3, k=256, n=144)
    values, apart = GroupedValues(problem), base_offsets(problem)[-1]
    # Kernels without a remedy take misaligned results, and some take such scales.
    others = {role: distance for role, distance in apart.items() if role not in ("a", "b")}
    assert_no_faults(*(values.faults(offsets=x) for x in (apart, others, {"b": 8})))


@each_form(MAIN)
def test_several_waves_of_tiles(form):
    rng, sm_count = np.random.default_rng(0), planning_device(None).sm_count
    count = sm_count // 6
    problem = form.split(rng.integers(-60, 520, count).clip(0), past=300, k=272, n=784)
    # The widest tiles, of which there are still more than SMs.
    by_width = sorted(problem.kernels(), key=lambda x: x.tile)
    widest = {(family(x), kind(x.name), x.cluster): x.name for x in by_width}
    assert_no_faults(GroupedValues(problem).faults(list(widest.values())))


@each_form(name for name, form in FORMS.items() if name in MAIN and "int8-" not in name)
def test_nan_and_inf_stay_in_their_own_group(form):
    sizes = [3, 5, 0, 64, 70, 130, 1, 1, 128, 60]
    cases = itertools.product([np.nan, np.inf], [(256, 144), (131, 75)])
    problems = [(form.split(sizes, past=50, k=k, n=n), value) for value, (k, n) in cases]
    # Groups that another device holds lie on both sides.
    problems[2] = problems[2][0].but(offset=[1], held=7), np.inf
    assert_no_faults(*(GroupedValues(x).spoil(value).faults() for x, value in problems))


@each_form(["bf16-mn", "f16-mn"])
def test_a_few_deep_groups_are_cut_into_slices(form):
    # Some groups have fewer steps than there are slices, and one has none.
    problem = form.split([9000, 0, 70, 3111], past=9, k=144, n=264, has_wide_result=True)
    sliced = [x for x in plans_of(problem) if "-workspace" in x["kernel"]]
    assert problem.plan().split_k > 1
    assert_no_faults(GroupedValues(problem).spoil(np.nan).faults(sliced))

"""How the grouped kernels divide the rows: any sizes, offsets, segments and counts of groups.

Results and workspaces start as NaN, between guard bands.
"""

import numpy as np
import pytest
from support.grouped_values import MAIN, check_each_kind, each_form

pytestmark = [pytest.mark.gpu, each_form(MAIN)]

LEAST, MOST = -(2**31), 2**31 - 1


def test_no_rows_in_any_group_or_all_in_one(form):
    check_each_kind(*(form.split(x, length=300) for x in ([0, 0, 0], [0, 0, 300], [300], [2])))


def test_a_single_row_in_no_group(form):
    alone = form.split([0, 0], length=1)
    with_bias = [alone.but(epilogue={"bias": "n"})] * (form.ragged == "rows")
    check_each_kind(alone, *with_bias)


def test_negative_and_excessive_sizes_are_clamped(form):
    cases = [
        [70, -1, LEAST, 5, -64, 130],
        [100, 150, 100, 7],
        [3, MOST, MOST, 5, MOST],  # whose sum wraps 32 bits, signed or not
        [LEAST, LEAST, 9, 2**30, 2**30, 2**30, 2**30, 1],
    ]
    check_each_kind(*(form.split(sizes, length=261) for sizes in cases))


def test_an_offset_picks_the_groups_that_are_computed(form):
    whole = form.split([70, 3, 0, 129, 17, 64, 5], past=11, held=3)
    check_each_kind(*(whole.but(offset=[x]) for x in (0, 3, 5, -2)), whole.but(held=9))


def test_an_offset_out_of_range_gives_zeros(form):
    sizes = [[70, 3, 20]] * 4
    check_each_kind(form.split(*sizes, past=2, held=2, offset=[3, -2, MOST, LEAST]))


def test_segments_with_shared_weights_and_with_their_own(form):
    # The third segment's sizes pass its end, which must not move the fourth's groups.
    sizes = [70, 0, 3, 50], [0, 0, 0, 0], [100, 20, 100, 9], [1, 129, -4, 1]
    shared = form.split(*sizes, length=139, k=256)
    own = shared.but(shares_weights=False, has_wide_result=True)
    check_each_kind(shared, own, own.but(held=2, offset=[2, 0, 1, 3]), shared.but(length=1))


@pytest.mark.parametrize(("segments", "groups"), [(1, 300), (1, 1024), (1, 2500), (700, 3)])
def test_many_groups(form, segments, groups):
    rng = np.random.default_rng(groups)
    sizes = rng.integers(-2, 5, (segments, groups)).clip(0)
    if segments == 1:
        sizes[0, rng.integers(groups, size=4)] = 70, 130, 64, 300
        sizes[0, 100:170], sizes[0, -1] = 0, 3
    problem = form.split(*sizes, past=5, k=32, n=16)
    last_few = problem.but(held=2, offset=[groups - 2] * segments)
    check_each_kind(problem, last_few)

"""Swapped tiles, and those that read tf32 into registers: every height, layout and epilogue."""

import pytest
from support.einsum import Einsum
from support.fused_problem import Fused
from support.fused_values import FusedValues
from support.kernel_table import kind, plans_of

pytestmark = pytest.mark.gpu

TYPES = {
    "bf16": {"dtype": "bfloat16"},
    "f16": {"dtype": "float16", "out_dtype": "float16"},
    "tf32": {"dtype": "float32", "out_dtype": "float32", "precision": "tf32"},
}
each_type = pytest.mark.parametrize("types", TYPES.values(), ids=TYPES)


def own_plans(problem, **request):
    """A request for each plan of such a kernel."""
    plans = plans_of(problem, **request)
    return [x for x in plans if {"swapped", "across"} & {*kind(x["kernel"].partition("@")[0])}]


@each_type
@pytest.mark.parametrize("layout", ["kn", "kk"])
def test_every_width_of_instruction(types, layout):
    for rows in range(16, 257, 16):
        # 66 columns of tiles leave room for two rows of them, of which the second is short.
        product = Einsum.matrices(2 * rows - 9, 72, 128 * 66 - 24, layout, **types)
        requests = own_plans(product, split_k=1)
        own = [x for x in requests if x["kernel"].endswith(f"-{rows}rows")]
        FusedValues(Fused(product)).check([own[rows // 16 % len(own)]])


@each_type
@pytest.mark.parametrize("layout", ["kn", "kk", "mk", "mn"])
def test_every_plan_has_the_bits_of_the_other_kernels(types, layout):
    problem = Fused(Einsum.matrices(296, 1096, 328, layout, **types))
    for split_k in (1, 3):
        requests = own_plans(problem, split_k=split_k)
        assert bool(requests) == (layout[0] == "k" or types is TYPES["tf32"])
        usual = problem.plan(kernel="sm90_wgmma*_cooperative*", split_k=split_k).kernel
        requests.append({"kernel": usual, "split_k": split_k})
        FusedValues(problem).check(requests)
        FusedValues(problem, exact=False).assert_agree(requests)


@each_type
@pytest.mark.parametrize(("layout", "n"), [("kn", 136), ("kk", 131)])
def test_the_epilogue_in_pairs_or_not(types, layout, n):
    product = Einsum.matrices(203, 200, n, layout, 2, **types)
    for problem in (
        Fused(product, "gelu", "n", saves=True),
        Fused(product.but(c_dtype="float32"), "relu", "m", d_scale="n"),
        Fused(product.but(c_dtype=product.out_dtype), bias="bmn", d_scale="m"),
    ):
        FusedValues(problem).check(own_plans(problem, split_k=1))


@each_type
def test_a_block_takes_several_tiles_of_several_matrices(types):
    problem = Fused(Einsum.matrices(600, 136, 1224, batch=7, **types))
    FusedValues(problem).check(own_plans(problem, split_k=1))

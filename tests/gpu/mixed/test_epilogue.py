"""`alpha`, `beta`, `c` and the result's type, with the narrow operand on either side."""

import itertools

import numpy as np
import pytest
from support import assert_all_exact, f64
from support.forcing import run_on_each
from support.mixed_problem import MixedProblem
from support.mixed_values import check_launches, draw, gemm_on_side, gemm_operands
from support.problems import RESULT_TYPES

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("side", "ab")]


@pytest.mark.parametrize("sizes", [(40, 256, 144), (37, 256, 131)], ids=["aligned", "odd"])
@pytest.mark.parametrize("block", [(128, 1), (None, 1)], ids=str)
def test_every_type_of_c_and_of_the_result(side, block, sizes, portable):
    # The two kinds of block share the pairs out.
    pairs = list(itertools.product([None, *RESULT_TYPES], RESULT_TYPES))
    for c_dtype, out_dtype in pairs[block[0] is None :: 2]:
        types = {"c_dtype": c_dtype, "out_dtype": out_dtype}
        check_launches(
            draw(MixedProblem(*sizes, block=block, side=side, portable=portable, **types))
        )


@pytest.mark.parametrize("split_k", [1, 2, 9])
def test_scalars_and_a_broadcast_c_apply_once_after_the_channel_scales(side, split_k, portable):
    problem = MixedProblem(
        24, 2304, 48, block=(None, 1), side=side, c_dtype="float16", portable=portable
    )
    values = draw(problem)
    product, c = f64(values.x[0]) @ values.weights()[0], values.c[0]
    product, c = (product, c) if side == "b" else (product.T, c.T)

    def epilogues(x, q, c, nan, two):
        return (
            gemm_on_side(problem, x, q, c, alpha=two, beta=-two),
            gemm_on_side(problem, x, q, c[0], alpha=0.5, beta=3, out_dtype="bfloat16"),
            gemm_on_side(problem, x, q, c[:, :1], out_dtype="float16"),
            gemm_on_side(problem, x, q, nan, alpha=-1, beta=two - 2),
        )

    names = [x for x in problem.kernels() if problem.plan(kernel=x, split_k=split_k).kernel]
    arguments = *gemm_operands(values), c, np.full_like(c, np.nan), np.float32(2)
    expected = 2 * (product - c), 0.5 * product + 3 * f64(c[0]), product + c[:, :1], -product
    for results in run_on_each(names, epilogues, *arguments, split_k=split_k).values():
        assert_all_exact(results, expected)

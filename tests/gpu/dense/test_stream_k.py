"""Spare SMs take the short last slices of K."""

import pytest
from support.einsum import Einsum
from support.fused_problem import Fused
from support.fused_values import FusedValues
from support.kernel_table import kind, plans_of

pytestmark = pytest.mark.gpu


def streamed(problem):
    """A request for each kind of kernel and cluster."""
    plans = [x for x in plans_of(problem) if "-workspace" in x["kernel"]]
    plans = [x for x in plans if "streamed" in problem.plan(**x).reason]
    return list({(kind(x["kernel"]), "_1x1_" in x["kernel"]): x for x in plans}.values())


@pytest.mark.parametrize(
    "product",
    [
        Einsum.matrices(1144, 2056, 2296),
        Einsum.matrices(632, 2056, 1144, "mk", batch=2, dtype="float16"),
        Einsum.matrices(1144, 1032, 2296, "kk", dtype="float32", precision="tf32"),
        Einsum.matrices(1144, 4112, 2296, "kk", dtype="int8", out_dtype="int32"),
    ],
    ids=lambda x: x.dtype,
)
def test_each_step_is_summed_once(product):
    problem = Fused(product, "relu")
    FusedValues(problem).check(streamed(problem))

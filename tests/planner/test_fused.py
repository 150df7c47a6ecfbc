"""The planner on products with a bias, an activation, a gate or saved results."""

import jax.numpy as jnp
import numpy as np
import pytest
from support.einsum import Einsum
from support.fused import ACTIVATIONS
from support.fused_problem import Fused
from support.grouped_problem import Grouped
from support.kernel_table import LAYOUTS, is_mixed, is_postscaled, on_tensor_cores
from support.mixed_problem import MixedProblem
from support.problems import HALF_TYPES, RESULT_TYPES

pytestmark = pytest.mark.usefixtures("native")

ENCODINGS = [
    {"code": "uint4", "block": (128, 1), "zero": "uint8"},
    {"code": "int8", "block": (None, 1)},
    {"code": "float8_e4m3fn", "block": (128, 128), "scale": "float32"},
]
each_kind = pytest.mark.parametrize("mixed", [False, True], ids=["dense", "mixed"])


def random_problems(mixed, gated, count=60):
    """Sizes log-uniform up to 16384, each with addresses that are aligned to the element alone."""
    rng = np.random.default_rng([mixed, gated])

    def pick(choices):
        return choices[rng.integers(len(choices))]

    for _ in range(count):
        sizes = np.exp(rng.uniform(0, np.log(16384), 3)).astype(int)
        sizes = (sizes + -sizes % pick([1, 16, 128])).tolist()
        shared = {"batch": pick([1, 1, 3]), "out_dtype": pick(RESULT_TYPES)}
        if mixed:
            product = MixedProblem(*sizes, **pick(ENCODINGS), wide=pick(HALF_TYPES), **shared)
        else:
            product = Einsum.matrices(*sizes, pick(LAYOUTS), dtype=pick(HALF_TYPES), **shared)
        bias = None if gated else pick(["n", "m", "mn", "bn", ""])
        activation, saves = pick(list(ACTIVATIONS)), pick([False, True])
        problem = Fused(product, activation, bias, pick(RESULT_TYPES), gated, saves)
        elements = {role: jnp.dtype(problem.dtype_of(role)).itemsize for role in problem.roles}
        yield problem, {role: pick(range(0, 16, size)) for role, size in elements.items()}


@each_kind
@pytest.mark.parametrize("gated", [False, True], ids=["bias", "gated"])
def test_the_tensor_cores_take_every_problem_with_the_same_slices_at_any_address(mixed, gated):
    for problem, addresses in random_problems(mixed, gated):
        lowered = problem.plan(device="H100")
        moved = problem.plan(addresses, "H100", workspace_bytes=lowered.workspace_bytes)
        bare = problem.plan(addresses, "H100", workspace_bytes=0)
        for plan in (lowered, moved, bare):
            assert on_tensor_cores(plan.kernel) and is_mixed(plan.kernel) == mixed, problem
            assert not (gated and plan.reduction == "cluster")
        assert moved.workspace_bytes <= lowered.workspace_bytes and bare.workspace_bytes == 0
        assert moved.split_k == lowered.split_k, (problem, addresses)
        assert is_postscaled(moved.kernel) == is_postscaled(lowered.kernel), (problem, addresses)


def test_a_misaligned_up_counts_as_a_misaligned_weight():
    problem = Fused(Einsum.matrices(512, 512, 512), "silu", gated=True)
    aligned = problem.plan(device="H100").kernel
    assert aligned.endswith("_align8")
    assert "base address" in problem.plan({"up": 2}, "H100").rejected[aligned]


def test_a_misaligned_bias_or_saved_result_leaves_the_operands_on_tma():
    problem = Fused(Einsum.matrices(512, 512, 512), "gelu", "n", "bfloat16", saves=True)
    assert problem.plan({"bias": 2, "saved": 2}, "H100").kernel.endswith("_align8")


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (Fused(Einsum.matrices(8, 8, 8), bias="n", gated=True), "takes no bias"),
        (Fused(MixedProblem(8, 8, 8, "int8", side="a"), gated=True), "a is narrow"),
        (Fused(Einsum.matrices(8, 8, 8), "softplus"), "softplus"),
    ],
)
def test_a_malformed_problem_is_refused(problem, message):
    with pytest.raises(ValueError, match=message):
        problem.plan(device="H100")


@pytest.mark.parametrize("device", ["H100", "A100"])
@pytest.mark.parametrize(
    "product",
    [
        Einsum.matrices(8, 8, 64),
        Einsum.matrices(4096, 4096, 512),
        Einsum.matrices(2048, 2048, 2048, dtype="float32"),
        MixedProblem(16, 11008, 4096, **ENCODINGS[0]),
    ],
    ids=["tiny", "full", "f32", "mixed"],
)
def test_an_op_that_no_kernel_has_sends_every_plan_through_the_workspace(native, product, device):
    problem = Fused(product, d_scale="mn")
    plan = problem.plan(device=device)
    assert plan.kernel != native.REFERENCE_KERNEL
    for name in set(plan.estimates) - {native.REFERENCE_KERNEL}:
        forced = problem.plan(device=device, kernel=name)
        assert forced.reduction in ("workspace", "stream"), name
        assert forced.workspace_bytes >= 4 * forced.split_k * plan.m * plan.n
    assert problem.plan(device=device, workspace_bytes=0).kernel == native.REFERENCE_KERNEL
    assert problem.but(d_scale="n").plan(device=device, split_k=1).reduction == "none"


def test_ragged_rows_keep_one_matrix_of_sums_for_such_an_op():
    fused = Grouped(
        "kn", {"dtype": "bfloat16"}, length=1000, sizes=[[100] * 10], epilogue={"d_scale": "n"}
    )
    before, after = (x.plan(device="H100") for x in (fused, fused.but(epilogue={"d_scale": "mn"})))
    assert (before.reduction, after.reduction, after.split_k) == ("none", "workspace", 1)
    assert after.workspace_bytes - before.workspace_bytes == 4 * fused.length * fused.n
    assert "a second kernel runs the epilogue" in after.reason

"""The C++ planner, asked directly. It needs no GPU."""

import fnmatch
import math

import numpy as np
import pytest
from support.einsum import Einsum
from support.kernel_table import LAYOUTS, kind, on_tensor_cores
from support.problems import HALF_TYPES, RESULT_TYPES

pytestmark = pytest.mark.usefixtures("native")

ALIGNED = "sm90_wgmma_bf16_128x256x64_2x1_cooperative_kn_align8"
SQUARE = Einsum.matrices(512, 512, 512)
SMALL_BUDGET = 64 << 20


def plan(problem, addresses=None, device="H100", **request):
    return problem.plan(addresses, device, **request)


def random_problems(count, aligned, seed):
    """Sizes log-uniform up to 16384, each with addresses that are aligned to the element alone."""
    rng = np.random.default_rng([seed, aligned])
    for _ in range(count):
        sizes = np.exp(rng.uniform(0, np.log(16384), 3)).astype(int)
        problem = Einsum.matrices(
            *(sizes + -sizes % 8 if aligned else sizes).tolist(),
            layout=str(rng.choice(LAYOUTS)),
            batch=int(rng.choice([1, 1, 1, 3, 70])),
            dtype=str(rng.choice(HALF_TYPES)),
            c_dtype=str(rng.choice(RESULT_TYPES)),
            out_dtype=str(rng.choice(RESULT_TYPES)),
        )
        yield problem, {x: int(rng.choice(range(0, 16, element(problem, x)))) for x in "abcd"}


def element(problem, role):
    return np.dtype(problem.dtype_of(role)).itemsize


@pytest.mark.parametrize(
    ("problem", "addresses", "reason"),
    [
        (Einsum.matrices(64, 64, 64, dtype="float16"), {}, "needs bf16, but a is f16"),
        (Einsum.matrices(64, 64, 64, dtype="float32"), {}, "needs bf16, but a is f32"),
        (
            Einsum.matrices(64, 64, 72, "mn"),
            {},
            "unit stride along K in a, whose stride there is 64",
        ),
        (
            Einsum.matrices(64, 80, 72, "kk"),
            {},
            "unit stride along N in b, whose stride there is 80",
        ),
        (SQUARE, {"a": 1026}, "base address of a is 2 bytes past a multiple of 16"),
        (SQUARE, {"b": 1032}, "base address of b is 8 bytes past a multiple of 16"),
        (Einsum.matrices(64, 67, 64), {}, "pitch of a is 134 bytes, not a multiple of 16 (K = 72 "),
        (Einsum.matrices(64, 64, 68), {}, "pitch of b is 136 bytes, not a multiple of 16 (N = 72 "),
        (
            Einsum("mbk,bkn->bmn", {"b": 8, "m": 64, "k": 66, "n": 64}),
            {},
            "the batch stride of a is 132 bytes, not a multiple of 16",
        ),
        (Einsum.matrices(64, 0, 64), {}, "K is 0"),
    ],
)
def test_a_kernel_says_why_it_cannot_run(problem, addresses, reason):
    forced = plan(problem, addresses, kernel=ALIGNED)
    assert forced.kernel == ""
    assert reason in forced.reason and ALIGNED in forced.reason
    free = plan(problem, addresses)
    assert free.kernel and reason in free.rejected[ALIGNED]


@pytest.mark.parametrize("addresses", [{}, {"c": 2}, {"d": 2}])
def test_a_misaligned_c_or_result_leaves_the_operands_on_tma(addresses):
    problem = Einsum.matrices(512, 512, 509, "kk", c_dtype="bfloat16")
    name = ALIGNED.replace("_kn_", "_kk_")
    assert plan(problem, addresses, kernel=name).kernel == name


def test_the_reason_names_the_misaligned_operand_its_cost_and_a_size_that_avoids_it():
    reason = plan(Einsum.matrices(4096, 4095, 4096)).reason
    assert "row pitch of a is 8190 bytes" in reason and "K = 4096" in reason
    assert "misalignment costs about" in reason and "pitch of b" not in reason


@pytest.mark.parametrize("glob", ["", "*pingpong*", "*_solo_k?_align[18]", "*_direct_*", ALIGNED])
def test_the_cheapest_match_of_a_glob_wins_and_each_other_has_a_reason(native, glob):
    names = [kernel.name for kernel in native.kernels()]
    matches = {name for name in names if fnmatch.fnmatchcase(name, glob or "*")}
    chosen = plan(SQUARE, kernel=glob)
    assert chosen.kernel in matches
    assert set(chosen.rejected) == matches - {chosen.kernel}
    assert all(chosen.rejected.values())
    assert chosen.estimates[chosen.kernel] == min(chosen.estimates.values())


@pytest.mark.parametrize("glob", ["wgmma", "*nothing*", ALIGNED.upper()])
def test_a_glob_must_match_a_whole_name(glob):
    refused = plan(SQUARE, kernel=glob)
    assert refused.kernel == "" and f"'{glob}' matches no kernel" in refused.reason


def test_names_are_unique_and_end_with_the_alignment(native):
    kernels = native.kernels()
    assert len({kernel.name for kernel in kernels}) == len(kernels)
    for kernel in kernels:
        assert kernel.name.split("_")[1] == kernel.family
        element_bytes = np.dtype(kernel.dtype or "float16").itemsize
        assert kernel.name.endswith(f"_align{max(1, kernel.alignment_bytes // element_bytes)}")


@pytest.mark.parametrize("aligned", [True, False])
def test_every_problem_runs_on_the_tensor_cores_within_the_workspace_budget(aligned):
    for problem, _ in random_problems(150, aligned, seed=0):
        chosen = plan(problem)
        assert on_tensor_cores(chosen.kernel), problem
        assert 0 < chosen.estimates[chosen.kernel] < math.inf
        own = sum(math.prod(problem.shape(x)) * element(problem, x) for x in "abd")
        assert chosen.workspace_bytes <= max(SMALL_BUDGET, own), problem


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("split_k", [0, 1, 2, 7, 9, 100, 2**40])
def test_every_problem_has_a_plan_without_workspace_at_any_address(aligned, split_k):
    for problem, addresses in random_problems(40, aligned, seed=split_k):
        chosen = plan(problem, addresses, split_k=split_k, workspace_bytes=0)
        assert on_tensor_cores(chosen.kernel), (problem, addresses)
        assert chosen.workspace_bytes == 0
        if split_k:
            steps = math.ceil(problem.sizes["k"] / 64)
            assert chosen.split_k == math.ceil(steps / math.ceil(steps / split_k))
        assert (chosen.reduction == "none") == (chosen.split_k == 1)


def test_a_plan_fits_the_workspace_on_hand():
    problem = Einsum.matrices(512, 511, 512)
    needed = plan(problem, kernel="*_padded_*", split_k=1).workspace_bytes
    assert needed == 2 * 512 * 512  # a alone is copied
    assert plan(problem, kernel="*_padded_*", workspace_bytes=needed).workspace_bytes == needed
    refused = plan(problem, kernel="*_padded_*", workspace_bytes=needed - 1)
    assert refused.kernel == ""
    assert f"needs {needed} bytes of workspace, but may use {needed - 1}" in refused.reason


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("split_k", [0, 16])
def test_an_aligned_product_that_fills_the_gpu_twice_gets_no_workspace(layout, split_k):
    for sizes in [(2304, 2048, 2048), (2304, 65536, 2048), (16384, 768, 3072)]:
        chosen = plan(Einsum.matrices(*sizes, layout), split_k=split_k)
        assert on_tensor_cores(chosen.kernel) and chosen.workspace_bytes == 0


def test_deep_tiles_that_would_leave_sms_idle_are_streamed():
    assert "streamed over the spare SMs" in plan(Einsum.matrices(640, 12096, 1280)).reason


@pytest.mark.parametrize("sizes", [(1536, 1536, 1536), (2048, 3072, 768), (640, 2048, 2304)])
def test_a_mid_size_gets_a_tile_of_its_own_height(sizes):
    assert kind(plan(Einsum.matrices(*sizes)).kernel) == ("swapped",)


@pytest.mark.parametrize("aligned", [True, False])
def test_addresses_never_change_the_slices(aligned):
    seen = set()
    for problem, addresses in random_problems(100, aligned, seed=1):
        lowered = plan(problem)
        for moved in ({}, addresses):
            handled = plan(problem, moved, workspace_bytes=lowered.workspace_bytes)
            assert on_tensor_cores(handled.kernel), (problem, moved)
            assert handled.split_k == lowered.split_k, (problem, moved)
        seen.add(lowered.split_k)
    assert len(seen) > 2


@pytest.mark.parametrize("k", [1, 67, 4096, 16384, 16385, 100_000, 2**22])
def test_under_batch_invariance_the_slices_depend_on_k_alone(k):
    slices = set()
    for other, addresses in random_problems(12, aligned=k % 2 == 0, seed=k):
        problem = Einsum(other.spec, {**other.sizes, "k": k}, other.dtype)
        for device, on_hand in [("H100", None), ("H200", 0)]:
            chosen = plan(problem, addresses, device, batch_invariant=True, workspace_bytes=on_hand)
            assert on_tensor_cores(chosen.kernel), (problem, addresses)
            slices.add(chosen.split_k)
    assert len(slices) == 1


def test_otherwise_only_a_small_result_splits_a_deep_k():
    assert plan(Einsum.matrices(4, 16384, 256)).split_k > 1
    assert plan(Einsum.matrices(8192, 16384, 8192)).split_k == 1


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (Einsum.matrices(2**31, 8, 8), "is 2147483648, but the limit is 2147483647"),
        (Einsum.matrices(8, 2**31, 8), "is 2147483648, but the limit is 2147483647"),
        (Einsum.matrices(8, 8, -1), "is -1, but the limit"),
        (Einsum.matrices(2**30, 8, 2**30, batch=2**30), r"more than 2\^63 elements"),
        (Einsum.matrices(8, 8, 8, dtype="int16"), "no kernel takes the type 'int16'"),
        (Einsum.matrices(8, 8, 8, dtype="int4"), "b is int4, but must be float16 or bfloat16"),
    ],
)
def test_a_problem_past_the_limits_is_refused(problem, message):
    with pytest.raises(ValueError, match=message):
        plan(problem)


def test_buffers_that_do_not_fit_each_other_are_refused(native):
    operands = {**SQUARE.operands(), "b": Einsum.matrices(512, 520, 512).operands()["b"]}
    with pytest.raises(ValueError, match="of b is 520, but must be 512"):
        native.plan(**operands, device=native.known_devices()[0])


@pytest.mark.parametrize("sizes", [(2**31 - 1, 8, 8), (8, 2**31 - 1, 8), (8, 8, 2**31 - 1)])
def test_the_largest_dimension_is_planned(sizes):
    assert on_tensor_cores(plan(Einsum.matrices(*sizes)).kernel)


def test_an_a100_gets_no_hopper_kernel():
    chosen = plan(SQUARE, device="A100")
    assert chosen.kernel.startswith("sm80_mma_bf16_")
    assert chosen.rejected[ALIGNED] == "needs sm_90, but the A100 is sm_80"
    assert plan(SQUARE, device="A100", kernel="sm90_*").kernel == ""


def test_no_kernel_shares_an_operand_among_more_than_two_blocks(native):
    kernels = [*native.kernels(), *native.grouped_kernels(), *native.conv_kernels()]
    assert {kernel.cluster for kernel in kernels} == {(1, 1), (2, 1), (1, 2)}


def test_only_a_tile_that_holds_its_result_is_priced_as_hiding_its_stores():
    """A `c` exposes the stores, so it costs more where a deep K would have hidden them."""

    def price_of_c(ending, k):
        name = f"sm90_wgmma_bf16_128x128x64_1x1_cooperative_kn_{ending}"
        plain = Einsum.matrices(8192, k, 8192)
        with_c, without = (
            plan(x, kernel=name).estimates[name] for x in (plain.but(c_dtype="bfloat16"), plain)
        )
        return with_c - without

    assert price_of_c("align8", 4096) > 1.2 * price_of_c("realigned_align1", 4097)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"b": None}, "'b' is missing"),
        ({"bais": None}, "'bais' is no term of a product"),
        ({"bias": 1.0}, "'bias' has the wrong type"),
    ],
)
def test_a_mistaken_keyword_is_named(native, change, message):
    terms = Einsum.matrices(8, 8, 8).operands() | change
    with pytest.raises(TypeError, match=message):
        native.plan(**terms, device=native.known_devices()[0])

"""The C++ planner, asked about Hopper's tf32, int8, fp8 and split f32 kernels. It needs no GPU."""

import itertools
import math

import numpy as np
import pytest
from support.fused_problem import Fused
from support.kernel_table import LAYOUTS, kind
from support.modes import (
    BLOCK_SCALES,
    E5M2,
    FAST_FP8,
    FP8,
    INT8,
    OUTER_SCALES,
    SPLIT_F32,
    TF32,
    each_mode,
    each_unsplit_mode,
)

pytestmark = pytest.mark.usefixtures("native")

LARGE = 4096, 4096, 4096
WITH_OUTER_K = {"o": 3, "m": 4096, "k": 4096, "n": 4096}
SIMT = "sm75_simt_f32_"
BLOCKS, ROWS = BLOCK_SCALES["1x128, 128x128"], OUTER_SCALES["row and column"]


def plan(problem, addresses=None, device="H100", **request):
    return problem.plan(addresses, device, **request)


def element(problem, role):
    return np.dtype(problem.dtype_of(role)).itemsize


def random_problems(mode, count, seed):
    """Sizes log-uniform up to 16384, each with addresses that are aligned to the element alone."""
    rng = np.random.default_rng(seed)
    scales = [{}] * 6 + [*OUTER_SCALES.values()] * (mode in (INT8, FP8, FAST_FP8))
    scales += [*BLOCK_SCALES.values()] * (mode == FP8)
    for index in range(count):
        sizes = np.exp(rng.uniform(0, np.log(16384), 3)).astype(int)
        sizes = sizes + -sizes % 16 if index % 2 else sizes
        layout, batch = str(rng.choice(LAYOUTS)), int(rng.choice([1, 1, 3]))
        scaled = rng.choice(scales)
        types = {"out_dtype": "bfloat16", **scaled} if scaled else {}
        problem = mode.matrices(*sizes.tolist(), layout, batch, **types)
        yield problem, {x: int(rng.choice(range(0, 16, element(problem, x)))) for x in "abd"}


def is_expected(mode, name):
    return name in {x.name for x in mode.kernels} or (mode == SPLIT_F32 and name.startswith(SIMT))


@each_mode
def test_a_large_product_gets_a_tall_tile_in_every_layout(mode):
    for layout in LAYOUTS:
        chosen = plan(mode.matrices(*LARGE, layout))
        assert mode.has(chosen.kernel) and kind(chosen.kernel)[0] != "solo", layout


@each_unsplit_mode
def test_the_reason_names_an_operand_that_is_transposed(mode):
    assert "is not K-major" in plan(mode.matrices(*LARGE, "mn")).reason
    assert "K-major" not in plan(mode.matrices(*LARGE, "kk")).reason


@pytest.mark.parametrize("sizes", [LARGE, (1024, 1024, 1024), (512, 512, 512)])
def test_tf32_copies_no_operand_unless_neither_is_k_major(sizes):
    for layout in ("kn", "kk", "mk"):
        assert "padded" not in plan(TF32.matrices(*sizes, layout)).kernel, layout
    assert plan(TF32.matrices(*LARGE, "mn")).workspace_bytes == 4 * LARGE[0] * LARGE[1]


@each_unsplit_mode
def test_an_aligned_k_major_product_that_fills_the_gpu_twice_gets_no_workspace(mode):
    for sizes in [(2304, 2048, 2048), (2304, 65536, 2048), (16384, 768, 3072)]:
        for split_k in (0, 8):
            chosen = plan(mode.matrices(*sizes, "kk"), split_k=split_k)
            assert mode.has(chosen.kernel) and chosen.workspace_bytes == 0


@each_unsplit_mode
def test_few_rows_read_their_weights_in_place_in_either_layout(mode):
    for layout in ("kk", "kn"):
        problem = mode.matrices(16, 4096, 14336, layout)
        assert plan(problem).workspace_bytes < 4096 * 14336, layout


@pytest.mark.parametrize("device", ["H100", "H200"])
def test_few_rows_of_fp8_need_no_transposed_panels(device):
    for m, scales in itertools.product([1, 16, 32], [{}, ROWS, BLOCKS]):
        chosen = plan(FP8.matrices(m, 4096, 14336, "kn", **scales), device=device)
        assert kind(chosen.kernel) == ("swapped",), (m, scales)


@each_mode
def test_every_problem_is_planned_within_the_budget_and_alike_at_any_address(mode):
    slices = set()
    for problem, addresses in random_problems(mode, 60, seed=0):
        lowered = plan(problem)
        own = sum(math.prod(problem.shape(x)) * element(problem, x) for x in "abd")
        assert lowered.workspace_bytes <= max(64 << 20, own), problem
        assert 0 < lowered.estimates[lowered.kernel] < math.inf
        moved = plan(problem, addresses, workspace_bytes=lowered.workspace_bytes)
        assert is_expected(mode, lowered.kernel) and is_expected(mode, moved.kernel), problem
        assert moved.workspace_bytes <= lowered.workspace_bytes
        assert mode.has(moved.kernel) == mode.has(lowered.kernel), (problem, addresses)
        # Integers have the same sum in any order.
        assert mode.is_integer or moved.split_k == lowered.split_k, (problem, addresses)
        slices.add(lowered.split_k)
    assert len(slices) > 2


@pytest.mark.parametrize("split_k", [0, 1, 7])
@each_mode
def test_every_problem_has_a_plan_without_workspace_at_any_address(mode, split_k):
    for problem, addresses in random_problems(mode, 25, seed=split_k):
        chosen = plan(problem, addresses, split_k=split_k, workspace_bytes=0)
        assert is_expected(mode, chosen.kernel), (problem, addresses)
        assert chosen.workspace_bytes == 0 and not SPLIT_F32.has(chosen.kernel)
        if split_k and not mode.is_integer:
            steps = math.ceil(problem.sizes["k"] / mode.step)
            assert chosen.split_k == math.ceil(steps / math.ceil(steps / split_k))


@pytest.mark.parametrize("k", [67, 16384, 100_000])
def test_under_batch_invariance_the_slices_depend_on_k_alone(k):
    for mode in (TF32, FP8, FAST_FP8, SPLIT_F32):
        slices = set()
        for other, addresses in random_problems(mode, 8, seed=k):
            problem = other.but(sizes=other.sizes | {"k": k})
            chosen = plan(problem, addresses, batch_invariant=True)
            assert is_expected(mode, chosen.kernel) and not SPLIT_F32.has(chosen.kernel), problem
            slices.add(chosen.split_k)
        assert slices == {1} if mode in (FP8, FAST_FP8) else len(slices) == 1


def test_each_8_bit_operand_has_its_own_type():
    for mode, types in [(INT8, ["int8", "uint8"]), (FP8, [FP8.dtype, E5M2])]:
        for a, b in itertools.product(types, repeat=2):
            assert mode.has(plan(mode.matrices(64, 64, 64, dtype=a, b_dtype=b)).kernel)


def test_the_short_accumulator_runs_only_on_request_and_never_with_block_scales():
    assert not any(map(FAST_FP8.has, plan(FP8.matrices(*LARGE)).estimates))
    assert FAST_FP8.has(plan(FAST_FP8.matrices(*LARGE, **ROWS)).kernel)
    with_blocks = plan(FAST_FP8.matrices(*LARGE, **BLOCKS)).kernel
    assert FP8.has(with_blocks) and not FAST_FP8.has(with_blocks)


def test_only_a_large_f32_product_is_split_and_its_flags_lie_in_the_workspace():
    small = plan(SPLIT_F32.matrices(64, 64, 64))
    assert small.kernel.startswith(SIMT) and small.exact_tiles[1] == 0
    chosen = plan(SPLIT_F32.matrices(1025, 1024, 1024, batch=3))
    start, count = chosen.exact_tiles
    assert SPLIT_F32.has(chosen.kernel) and count == 3 * 9 * 8
    assert start % 4 == 0 and start + 4 * count <= chosen.workspace_bytes


@pytest.mark.parametrize(
    ("problem", "request_", "reason"),
    [
        (SPLIT_F32.matrices(4096, 63, 4096), {}, "K below 64"),
        (Fused(SPLIT_F32.matrices(*LARGE), "silu", gated=True), {}, "takes no gated product"),
        (SPLIT_F32.matrices(*LARGE), {"workspace_bytes": 4096}, "bytes of workspace"),
        (SPLIT_F32.matrices(*LARGE), {"batch_invariant": True}, "one row's bits depend on others"),
        (SPLIT_F32.einsum("omk,kn->mn", WITH_OUTER_K), {}, "broadcast along a contracted axis"),
        (SPLIT_F32.einsum("mk,okn->mn", WITH_OUTER_K), {}, "broadcast along a contracted axis"),
    ],
)
def test_the_split_kernel_says_why_it_leaves_a_product_to_fma(problem, request_, reason):
    chosen = plan(problem, **request_)
    assert chosen.kernel.startswith(SIMT)
    assert all(reason in chosen.rejected[kernel.name] for kernel in SPLIT_F32.kernels)


def test_the_exact_kernel_takes_whatever_the_split_one_does():
    cases = [*random_problems(SPLIT_F32, 60, seed=3)]
    cases += [(SPLIT_F32.einsum("omk,okn->mn", WITH_OUTER_K), None)]
    split = [case for case in cases if plan(*case, kernel=SPLIT_F32.glob).kernel]
    assert len(split) > 20 and split[-1] is cases[-1]
    for case in split:
        assert plan(*case, kernel=f"{SIMT}128x128x*", split_k=1).kernel, case


@pytest.mark.parametrize(
    ("glob", "problem", "reason"),
    [
        (TF32.glob, SPLIT_F32.matrices(*LARGE), "rounds to tf32, but full precision is asked for"),
        (FAST_FP8.glob, FP8.matrices(*LARGE), "only precision='ANY_F8_ANY_F8_F32_FAST_ACCUM'"),
        (FP8.glob, INT8.matrices(*LARGE), "needs fp8, but a is"),
        ("*_int8_*_cooperative_align16", INT8.matrices(*LARGE, "kn"), "stride along K in b"),
        ("*_tf32_*_solo_align4", TF32.matrices(64, 67, 64), "row pitch of a is 268 bytes"),
        ("sm80_mma_int8_*", INT8.matrices(*LARGE, out_dtype="float32", **ROWS), "takes no scales"),
    ],
)
def test_a_forced_kernel_says_why_it_cannot_run(glob, problem, reason):
    forced = plan(problem, kernel=glob)
    assert forced.kernel == "" and reason in forced.reason


@pytest.mark.parametrize(
    ("mode", "changes", "reason"),
    [
        (INT8, BLOCKS, "takes no scales that vary along K"),
        (FP8, BLOCKS | {"blocks": {"k": 64}}, "a multiple of 128 along K, but they are 64"),
        (FP8, BLOCKS | {"scale_dtype": "bfloat16"}, "needs f32 scales"),
        (FP8, ROWS | {"blocks": {"b": 2}}, "no blocks along a batch axis"),
    ],
)
def test_other_scales_get_the_reference_kernel_with_a_reason(native, mode, changes, reason):
    chosen = plan(mode.matrices(256, 512, 256, "kk", 4, out_dtype="float32", **changes))
    assert chosen.kernel == native.REFERENCE_KERNEL and reason in chosen.reason


@pytest.mark.parametrize("device", ["T4", "A100", "L4", "B200"])
def test_other_cards_have_no_kernel_for_uint8_fp8_or_scales(native, device):
    for problem in (
        INT8.matrices(256, 256, 256, b_dtype="uint8"),
        INT8.matrices(256, 256, 256, out_dtype="float32", **ROWS),
        FP8.matrices(256, 256, 256),
    ):
        assert plan(problem, device=device).kernel == native.REFERENCE_KERNEL


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (TF32.matrices(8, 8, 8, **ROWS), "a_scale and b_scale need a and b to be two 8-bit"),
        (FP8.matrices(8, 8, 8, b_dtype="int8"), "float16 or bfloat16"),
        (INT8.matrices(8, 8, 8, precision="fast"), "must be fp8 at precision 'fast'"),
        (INT8.matrices(8, 8, 8, **ROWS), "int32"),
        (FP8.matrices(8, 8, 8, **ROWS, scale_dtype="int8"), "a_scale is int8, but must be"),
        (Fused(FP8.matrices(8, 8, 8), "silu", gated=True), "a gated product needs a wider a"),
    ],
)
def test_a_malformed_problem_is_refused(problem, message):
    with pytest.raises(ValueError, match=message):
        plan(problem)

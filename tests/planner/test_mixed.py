"""The C++ planner, asked about products with a narrow operand. It needs no GPU."""

import math

import numpy as np
import pytest
from support.einsum import Einsum
from support.kernel_table import is_mixed, is_postscaled, kind, mixed_kernels
from support.mixed_problem import MixedProblem
from support.mixed_values import E8M0
from support.problems import HALF_TYPES, RESULT_TYPES
from support.quantized_samples import CODES, INTEGER_CODES

pytestmark = pytest.mark.usefixtures("native")

GROUPS = MixedProblem(16, 1024, 256, "int4", block=(128, 1))
MXFP4 = GROUPS.but(code="float4_e2m1fn", block=(32, 1), scale=E8M0)
NARROW, PACKED = ("narrow",), ("packed",)
NARROW_POST, PACKED_POST = ("narrow", "postscaled"), ("packed", "postscaled")
FAMILIES = {NARROW, PACKED, NARROW_POST, PACKED_POST}
BLOCKS = [None, (None, None), (None, 1), (32, 1), (96, 1), (128, 1), (256, 1), (128, 128), (1, 64)]
ZERO_TYPES = [None, None, "int8", "uint8", "int32", *RESULT_TYPES]


def plan(problem, addresses=None, device="H100", **request):
    return problem.plan(addresses, device, **request)


def random_problems(count, seed):
    """Those that a mixed kernel takes, each with addresses aligned to the element alone."""
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    for _ in range(count):
        sizes = np.exp(rng.uniform(0, np.log([1024, 32768, 16384]))).astype(int)
        code, block = pick([*CODES, "int4", "uint4"]), pick(BLOCKS)
        problem = MixedProblem(
            *(sizes + -sizes % pick([1, 32, 128])).tolist(),
            code=code,
            wide=pick(HALF_TYPES),
            block=block,
            scale=pick([None, None, "float32", "float16", E8M0]),
            zero=pick(ZERO_TYPES) if block and code in INTEGER_CODES else None,
            side=pick("ab"),
            x_axes=pick(["mk", "km"]),
            codes_axes=pick(["kn", "kn", "nk"]),
            batch=pick([1, 1, 1, 3, 70]),
            c_dtype=pick([None, *RESULT_TYPES]),
            out_dtype=pick(RESULT_TYPES),
        )
        problem = problem.but(m=pick([problem.m, 1, 8, 16]))
        element = {role: np.dtype(problem.dtype_of(role)).itemsize for role in problem.axes}
        yield problem, {role: pick(range(0, 16, size)) for role, size in element.items()}


def family_names(problem, family):
    return [x.name for x in mixed_kernels(problem.wide) if kind(x.name) == family]


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        (GROUPS, FAMILIES),
        (GROUPS.but(side="a", x_axes="km"), FAMILIES),
        (GROUPS.but(block=(256, 1), scale="float32"), FAMILIES),
        (GROUPS.but(block=(None, 1)), FAMILIES),
        (GROUPS.but(code="uint4", zero="int8"), FAMILIES),
        (GROUPS.but(wide="float16", zero="uint8"), FAMILIES),
        (GROUPS.but(block=(64, 1)), {NARROW, PACKED}),
        (MXFP4, {NARROW, PACKED}),
        (GROUPS.but(code="int8"), {NARROW, NARROW_POST}),
        (GROUPS.but(code="float8_e4m3fn", block=(128, 128)), {NARROW, NARROW_POST}),
        (GROUPS.but(code="int8", block=(None, 1)), {NARROW, NARROW_POST}),
        (GROUPS.but(block=None), {NARROW}),
        (GROUPS.but(block=(1, 128), codes_axes="nk"), {NARROW}),
        (MXFP4.but(wide="float16"), {NARROW}),
    ],
)
def test_which_families_take_a_problem(problem, expected):
    able = {kind(name) for name in plan(problem).estimates}
    assert able & FAMILIES == expected


@pytest.mark.parametrize(
    ("family", "problem", "reason"),
    [
        (NARROW, GROUPS.but(block=(24, 1)), "multiple of 32 along K or N, but they are 24 and 1"),
        (NARROW, MXFP4.but(zero="int8"), "takes no zero point for e2m1 codes"),
        (NARROW, GROUPS.but(k=1023), "row pitch of a is 2046 bytes"),
        (NARROW, GROUPS.but(k=0), "K is 0"),
        (NARROW_POST, GROUPS.but(code="float8_e5m2"), "needs int8, uint8 or e4m3 codes"),
        (NARROW_POST, GROUPS.but(code="int8", scale=E8M0), "no e8m0 scales along K"),
        (NARROW_POST, GROUPS.but(block=(64, 1)), "groups of a multiple of 128 along K"),
        (NARROW_POST, GROUPS.but(zero="uint8"), "8-bit zero points with the codes' sign"),
        (PACKED_POST, GROUPS.but(zero="float32"), "8-bit zero points with the codes' sign"),
        (PACKED, GROUPS.but(code="int8"), "4-bit codes that are packed along K"),
        (PACKED, GROUPS.but(codes_axes="nk"), "4-bit codes that are packed along K"),
        (PACKED, GROUPS.but(block=(96, 1)), "groups of 32, 64, 128 or a multiple of 256"),
        (PACKED, GROUPS.but(block=(128, 128)), "needs a scale for each of N"),
        (PACKED, GROUPS.but(wide="float16", scale="float32"), "needs f32 arithmetic"),
        (PACKED, GROUPS.but(scale=E8M0), "e8m0 scales with e2m1 codes"),
        (PACKED, MXFP4.but(block=(64, 1)), "e8m0 scales for groups of 32 only"),
        (PACKED, GROUPS.but(k=1000, zero="int8"), "no zero points with a short last group"),
        (PACKED, GROUPS.but(n=264), "row pitch of b is 264 bytes"),
    ],
)
def test_a_family_says_why_it_cannot_run(family, problem, reason):
    names, rejected = family_names(problem, family), plan(problem).rejected
    assert names
    for name in names:
        forced = plan(problem, kernel=name)
        assert forced.kernel == ""
        assert reason in forced.reason and reason in rejected[name]


def test_a_portable_packed_kernel_takes_no_more_scales_than_its_threads_can_copy():
    problem = GROUPS.but(block=(32, 1), scale="float32")
    names = [x.name for x in mixed_kernels("bfloat16", portable=True) if kind(x.name) == PACKED]
    assert names and set(names) <= set(plan(problem, device="A100").estimates)
    with_zeros = plan(problem.but(zero="int8"), device="A100")
    assert all("no zero points beside f32 scales" in with_zeros.rejected[name] for name in names)
    assert kind(with_zeros.kernel) == NARROW


def test_dense_and_mixed_kernels_keep_to_their_own_problems(native):
    dense = Einsum.matrices(16, 1024, 256).plan(device="H100")
    assert {dense.rejected[x.name] for x in mixed_kernels("bfloat16")} == {"needs a narrow operand"}
    mixed = plan(GROUPS)
    others = set(mixed.estimates) - {kernel.name for kernel in native.kernels() if kernel.narrow}
    assert others == {native.REFERENCE_KERNEL}


@pytest.mark.parametrize("split_k", [0, 1, 2, 8])
def test_every_problem_has_a_plan_without_workspace_at_any_address(split_k):
    for problem, addresses in random_problems(100, seed=split_k):
        chosen = plan(problem, addresses, split_k=split_k, workspace_bytes=0)
        assert is_mixed(chosen.kernel), (problem, addresses)
        assert chosen.workspace_bytes == 0
        assert 0 < chosen.estimates[chosen.kernel] < math.inf
        if split_k:
            units = math.ceil(problem.k / 256)
            assert chosen.split_k == math.ceil(units / math.ceil(units / split_k))


def test_addresses_change_neither_the_slices_nor_the_scaling():
    seen = set()
    for problem, addresses in random_problems(150, seed=10):
        lowered = plan(problem)
        expected = lowered.split_k, is_postscaled(lowered.kernel)
        for moved in [{}, addresses, *({role: at} for role, at in addresses.items())]:
            handled = plan(problem, moved, workspace_bytes=lowered.workspace_bytes)
            assert is_mixed(handled.kernel), (problem, moved)
            assert (handled.split_k, is_postscaled(handled.kernel)) == expected, (problem, moved)
        seen.add((lowered.split_k > 1, is_postscaled(lowered.kernel)))
    assert len(seen) == 4


def test_batch_invariance_neither_postscales_nor_splits():
    deep = [(GROUPS.but(m=1, k=2**20), {})]
    for problem, addresses in [*random_problems(100, seed=11), *deep]:
        for moved in ({}, addresses):
            chosen = plan(problem, moved, batch_invariant=True)
            assert is_mixed(chosen.kernel) and not is_postscaled(chosen.kernel), (problem, moved)
            assert chosen.split_k == 1
    refused = plan(GROUPS, kernel="*_postscaled_*", batch_invariant=True)
    assert refused.kernel == "" and "a larger batch cannot follow" in refused.reason


@pytest.mark.parametrize("problem", [GROUPS, MXFP4, GROUPS.but(code="int8", block=None)])
@pytest.mark.parametrize("side", "ab")
def test_an_aligned_product_that_fills_the_gpu_gets_no_workspace(problem, side):
    for m, k, n in [(2048, 2048, 2048), (1536, 65536, 1536), (16, 8192, 28672)]:
        chosen = plan(problem.but(m=m, k=k, n=n, side=side))
        assert is_mixed(chosen.kernel) and chosen.workspace_bytes == 0


def test_any_request_gets_a_plan_or_a_reason():
    rng = np.random.default_rng(0)
    sizes, blocks = [0, 1, 15, 64, 1000, 2**20, 2**31 - 1], [1, 3, 32, 96, 2**31, None]
    outcomes = set()
    for problem, addresses in random_problems(400, seed=12):
        problem = problem.but(**{axis: int(rng.choice(sizes)) for axis in "mkn"}, batch=1)
        problem = problem.but(block=problem.block and tuple(rng.choice(blocks, 2)))
        chosen = plan(
            problem,
            addresses,
            kernel=str(rng.choice(["", "sm90_*", "*_packed_*", "*_postscaled_*"])),
            split_k=int(rng.choice([0, 0, 3, 100, 2**40])),
            batch_invariant=bool(rng.integers(2)),
            workspace_bytes=(on_hand := int(rng.choice([0, 4096, 2**40]))),
        )
        assert chosen.reason and all(chosen.rejected.values()), problem
        assert chosen.workspace_bytes <= on_hand
        assert all(0 <= time < math.inf for time in chosen.estimates.values()), problem
        outcomes.add(is_mixed(chosen.kernel) if chosen.kernel else None)
    assert outcomes == {True, False, None}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale": ("bfloat16", (1, 9, 256), (0, 3, 2))}, "of scale is 9, but must be 8 or 1"),
        ({"zero": ("int8", (1, 8, 255), (0, 3, 2))}, "of zero is 255, but must be 256 or 1"),
        ({"b": ("uint8", (1, 1024, 256), (0, 3, 2))}, "of b is 1024, but must be 512"),
        ({"b": ("int8", (1, 512, 256), (0, 3, 2))}, "must be uint8, as it is packed"),
        ({"b": ("bfloat16", (1, 1024, 256), (0, 3, 2))}, "neither a nor b is one"),
        ({"a": ("float32", (1, 16, 1024), (0, 1, 3))}, "float16 or bfloat16 against a narrow"),
        ({"a": ("int4", (1, 16, 1024), (0, 1, 3))}, "float16 or bfloat16 against a narrow"),
        ({"scale": ("int8", (1, 8, 256), (0, 3, 2))}, "scale is int8, but must be"),
        ({"scale": ("bfloat16", (8, 256), (0, 3, 2))}, "2 dimensions but 3 labels"),
        ({"zero": (E8M0, (1, 8, 256), (0, 3, 2))}, "zero is float8_e8m0fnu, but must be"),
        ({"scale": None}, "a zero needs a scale"),
        ({"blocks": [1, 1, 1, 0]}, "has block 0, but the least is 1"),
        ({"packed_label": 1}, "b must have the packed label, 1, once"),
        ({"packed_type": "int8"}, "int4, uint4 or float4_e2m1fn to be packed"),
        ({"packed_type": "nf4"}, "nf4"),
    ],
)
def test_malformed_buffers_are_refused(native, changes, message):
    changes = {x: native.Operand(*y) if isinstance(y, tuple) else y for x, y in changes.items()}
    operands = GROUPS.but(zero="int8").operands() | changes
    with pytest.raises(ValueError, match=message):
        native.plan(**operands, device=native.known_devices()[0])

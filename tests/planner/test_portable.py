"""The plan for each card and each type, from the C++ planner. It needs no GPU."""

import dataclasses
import itertools
import re

import numpy as np
import pytest
from support.einsum import Einsum
from support.mixed_problem import MixedProblem

from jaxgemm._base.devices import known_device

pytestmark = pytest.mark.usefixtures("native")

# The architecture, and the KB of shared memory that a block can have.
CARDS = {
    "T4": (75, 64),
    "A100": (80, 163),
    "L4": (89, 99),  # as on sm_86 and sm_120
    "H100": (90, 227),
    "H200": (90, 227),
    "B200": (100, 227),
}
TYPES = {
    "f16": {"dtype": "float16", "out_dtype": "float16"},
    "bf16": {"dtype": "bfloat16", "out_dtype": "bfloat16"},
    "f16acc": {"dtype": "float16", "out_dtype": "float16", "precision": "f16"},
    "tf32": {"dtype": "float32", "out_dtype": "float32", "precision": "tf32"},
    "f32": {"dtype": "float32", "out_dtype": "float32"},
    "int8": {"dtype": "int8", "out_dtype": "int32"},
}
# On a T4, on Hopper, and on the others.
KERNELS = {
    "f16": ("sm75_mma_f16_", "sm90_", "sm80_mma_f16_"),
    "bf16": ("sm75_simt_bf16_", "sm90_", "sm80_mma_bf16_"),
    "f16acc": ("sm75_wmma_f16_", "sm80_mma_f16_", "sm80_mma_f16_"),
    "tf32": ("sm75_simt_f32_", "sm90_wgmma_tf32_", "sm80_mma_tf32_"),
    "f32": ("sm75_simt_f32_", ("sm75_simt_f32_", "sm90_wgmma_f32_"), "sm75_simt_f32_"),
    "int8": ("sm75_mma_int8_", "sm90_wgmma_int8_", "sm80_mma_int8_"),
}
LAYOUTS = ["".join(axes) for axes in itertools.product("km", "kn", "nm")]


def assert_suits(plan, device, types, context):
    architecture, kilobytes = CARDS[device]
    assert plan.kernel.startswith(KERNELS[types][{75: 0, 90: 1}.get(architecture, 2)]), context
    assert ("_f16acc_" in plan.kernel) == (types == "f16acc"), context
    assert plan.shared_bytes <= kilobytes << 10, context


def random_problems(count, types, seed):
    """Sizes log-uniform up to 16384, each with addresses that are aligned to the element alone."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        sizes = np.exp(rng.uniform(1, np.log(16384), 3)).astype(int)
        sizes = sizes + -sizes % 16 if index % 2 else sizes
        layout, batch = str(rng.choice(LAYOUTS)), int(rng.choice([1, 1, 3]))
        problem = Einsum.matrices(*sizes.tolist(), layout, batch, **TYPES[types])
        elements = {role: np.dtype(problem.dtype_of(role)).itemsize for role in "abd"}
        yield problem, {x: int(rng.choice(range(0, 16, size))) for x, size in elements.items()}


def test_the_known_cards(native):
    cards = {
        x.name: (x.compute_capability, x.shared_memory_bytes >> 10) for x in native.known_devices()
    }
    assert cards == CARDS
    assert {"sm_75", "sm_80", "sm_90a", "compute_80"} <= set(native.ARCHITECTURES)


@pytest.mark.parametrize("device", CARDS)
@pytest.mark.parametrize("types", TYPES)
def test_each_card_gets_its_best_family_in_every_layout(device, types):
    for layout, sizes in itertools.product(LAYOUTS, [(4096, 4096, 4096), (17, 1001, 333)]):
        problem = Einsum.matrices(*sizes, layout, **TYPES[types])
        assert_suits(problem.plan(device=device), device, types, problem)


@pytest.mark.parametrize("device", ["T4", "A100", "L4", "B200"])
@pytest.mark.parametrize("wide", ["float16", "bfloat16"])
def test_the_plan_for_mixed_input(native, device, wide):
    grouped = MixedProblem(16, 4096, 14336, wide=wide, block=(128, 1))
    raw = MixedProblem(1000, 1001, 77, "int8", wide)
    for problem, side in itertools.product([grouped, raw], "ab"):
        plan = problem.but(side=side).plan(device=device)
        if (device, wide) == ("T4", "bfloat16"):
            assert plan.kernel == native.REFERENCE_KERNEL
            continue
        widener = "packed" if problem is grouped else "(bytes|narrow)"
        assert re.match(f"sm{75 if device == 'T4' else 80}_mma_b?f16_{widener}_", plan.kernel)
        assert plan.shared_bytes <= CARDS[device][1] << 10


@pytest.mark.parametrize("device", ["T4", "A100", "L4"])
def test_every_instance_fits_in_shared_memory_or_says_that_it_does_not(native, device):
    card = known_device(device)
    for kernel in native.kernels():
        is_widest = kernel.load_bytes == (16, 16) or kernel.narrow
        if not is_widest or kernel.architecture > card.compute_capability:
            continue
        if kernel.narrow:
            code = "int8" if kernel.narrow == "bytes" else "int4"
            problem = MixedProblem(64, 8192, 512, code, kernel.dtype, block=(128, 1))
        else:
            types = {"dtype": kernel.dtype, "precision": kernel.precision}
            problem = Einsum.matrices(512, 8192, 512, out_dtype="float32", **types)
        whole = problem.plan(device=device, kernel=kernel.name, split_k=1)
        assert whole.kernel and 0 < whole.shared_bytes <= card.shared_memory_bytes, kernel.name
        serial = problem.plan(device=device, kernel=kernel.name, split_k=4, workspace_bytes=0)
        if serial.kernel:
            assert serial.shared_bytes <= card.shared_memory_bytes, kernel.name
        else:
            assert re.search("shared memory|workspace", serial.reason), kernel.name


@pytest.mark.parametrize("device", ["T4", "A100"])
@pytest.mark.parametrize("types", ["f16", "f32", "int8"])
def test_each_operand_gets_the_widest_loads_that_it_allows(native, device, types):
    kernels = {kernel.name: kernel for kernel in native.kernels()}
    aligned = Einsum.matrices(512, 512, 512, **TYPES[types])
    element = np.dtype(aligned.dtype).itemsize
    for a, b in itertools.product({16, 8, 4, element}, repeat=2):
        pitches = {"k": 512 + a // element, "n": 512 + b // element}
        by_pitch = dataclasses.replace(aligned, sizes=aligned.sizes | pitches).plan(device=device)
        by_address = aligned.plan({"a": a, "b": b}, device)
        assert (
            kernels[by_pitch.kernel].load_bytes == kernels[by_address.kernel].load_bytes == (a, b)
        )
        widths = f"_a{a // element}b{b // element}" * (a != b)
        assert by_pitch.kernel.endswith(f"{widths}_align{min(a, b) // element}")


def test_a_narrower_load_can_be_forced_but_not_a_wider_one():
    problem = Einsum.matrices(512, 512, 512)
    assert problem.plan(device="A100", kernel="sm80_*_a8b2_*").kernel
    refused = problem.plan({"a": 4}, "A100", kernel="sm80_mma_bf16_*_a8b2_*")
    assert not refused.kernel and "loads 16 bytes at a time, but a is" in refused.reason


@pytest.mark.parametrize("device", ["T4", "L4", "H100"])
def test_addresses_change_neither_the_slices_nor_the_kind_of_kernel(device):
    seen = set()
    for seed, types in enumerate(TYPES):
        for problem, addresses in random_problems(15, types, seed):
            lowered = problem.plan(device=device)
            handled = problem.plan(addresses, device, workspace_bytes=lowered.workspace_bytes)
            assert_suits(handled, device, types, (problem, addresses))
            assert types == "int8" or handled.split_k == lowered.split_k, (problem, addresses)
            seen.add(lowered.split_k)
    assert len(seen) > 2


@pytest.mark.parametrize("device", ["T4", "L4", "B200"])
@pytest.mark.parametrize("settings", [{}, {"split_k": 7}, {"batch_invariant": True}], ids=str)
def test_every_problem_has_a_plan_without_workspace_at_any_address(native, device, settings):
    for seed, types in enumerate(TYPES):
        deep = Einsum.matrices(256, 2**16, 256, **TYPES[types]), {}
        for problem, addresses in [deep, *random_problems(6, types, seed)]:
            plan = problem.plan(addresses, device, workspace_bytes=0, **settings)
            assert plan.kernel not in ("", native.REFERENCE_KERNEL), (problem, addresses)
            assert plan.workspace_bytes == 0 and plan.shared_bytes <= CARDS[device][1] << 10


@pytest.mark.parametrize("device", ["T4", "L4"])
def test_a_mixed_problem_has_one_too(device):
    for m, split_k in itertools.product([1, 16, 1000], [0, 7]):
        problem = MixedProblem(m, 8192, 512, wide="float16", block=(128, 1))
        plan = problem.plan({"a": 2, "b": 1}, device, split_k=split_k, workspace_bytes=0)
        assert "_mma_f16_" in plan.kernel and plan.workspace_bytes == 0


@pytest.mark.parametrize(("dtype", "precision"), [("float16", "tf32"), ("bfloat16", "f16")])
def test_a_precision_for_other_operands_is_refused(dtype, precision):
    with pytest.raises(ValueError, match="precision"):
        Einsum.matrices(64, 64, 64, dtype=dtype, precision=precision).plan()

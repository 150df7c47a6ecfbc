"""Every alignment class of a, b, c and the result, between guard bands of NaN."""

import random

import jax.numpy as jnp
import numpy as np
import pytest
from support.einsum import Einsum
from support.forcing import bits
from support.guard_bands import launch_each_guarded, launch_guarded
from support.kernel_table import LAYOUTS, distinct_ways, on_tensor_cores, representatives

pytestmark = pytest.mark.gpu

SIZES = {"m": 136, "k": 584, "n": 72}
SPLITS = [1, 3, 10]  # the last is too many for a cluster
EXCESSES = [4, 2, 1]  # elements over a multiple of 8: the classes of 8, 4 and 2 bytes
# Where c and the result differ in width, one pitch puts them in different classes.
TYPES = {
    "kn": {"dtype": "bfloat16", "c_dtype": "bfloat16", "out_dtype": "bfloat16"},
    "kk": {"dtype": "float16", "c_dtype": "float16", "out_dtype": "float32"},
    "mn": {"dtype": "float16", "c_dtype": "float32", "out_dtype": "float16"},
    "mk": {"dtype": "bfloat16", "c_dtype": "float32", "out_dtype": "float32"},
}


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return request.param


@pytest.fixture
def types(layout):
    return TYPES[layout]


def make_inputs(problem, draw):
    roles = [role for role in problem.letters if role != "d"]
    return {role: draw(problem.shape(role)).astype(problem.dtype_of(role)) for role in roles}


def base_offsets(problem):
    """Each buffer alone in each class that its type allows, then all of them at once."""
    element = {role: jnp.dtype(problem.dtype_of(role)).itemsize for role in "abcd"}
    alone = [{role: x} for role in "abcd" for x in (8, 4, 2) if x % element[role] == 0]
    return [*alone, {role: 16 - element[role] for role in "abcd"}, {"a": 6, "b": 10, "d": 12}]


def check_every_way(problem, layout, offsets):
    rng = np.random.default_rng(0)
    inputs = make_inputs(problem, lambda shape: rng.integers(-3, 4, shape).astype(np.float32))
    a, b, c = (inputs[role].astype(np.float32) for role in "abc")
    exact = np.einsum(problem.spec, a, b, optimize=True) + c
    expected = exact.astype(problem.out_dtype).astype(np.float32)

    names = representatives(problem.dtype, layout)
    random.Random(f"{problem} {offsets}").shuffle(names)  # so that each takes its turn
    ways = distinct_ways(problem, names, SPLITS, offsets)
    words = {word for way in ways for word in way}
    assert words >= {"direct", "padded", "realigned", "none", "serial", "block", "workspace"}
    outcomes = launch_each_guarded(problem, inputs, offsets, ways.values())
    for (way, request), (name, (result,), _) in zip(ways.items(), outcomes, strict=True):
        assert name == request["kernel"]
        wrong = np.argwhere(result.astype(np.float32) != expected)
        assert not len(wrong), f"{way} {request} {problem} {offsets}: wrong at {wrong[:4]}"


def test_base_addresses(layout, types):
    problem = Einsum.matrices(**SIZES, layout=layout, **types)
    for offsets in [{}, *base_offsets(problem)]:
        check_every_way(problem, layout, offsets)


def test_row_pitches(layout, types):
    # M is the pitch of an M-major a, K of a K-major operand, and N of the rest.
    for axis in "mkn":
        for excess in EXCESSES:
            sizes = {**SIZES, axis: SIZES[axis] + excess}
            check_every_way(Einsum.matrices(**sizes, layout=layout, **types), layout, {})


def test_batch_strides(layout, types):
    # With 8 matrices interleaved row by row, every pitch is aligned and only the stride is not.
    a, b = "mbk" if layout[0] == "k" else "kbm", "nbk" if layout[1] == "k" else "kbn"
    aligned = {"b": 8, "m": 24, "k": SIZES["k"], "n": 40}
    for axis, excess in zip("mkn", np.roll(EXCESSES, LAYOUTS.index(layout)).tolist(), strict=True):
        sizes = {**aligned, axis: aligned[axis] + excess}
        check_every_way(Einsum(f"{a},{b}->mbn", sizes, **types), layout, {})


def test_everything_misaligned_at_once(layout, types):
    problem = Einsum.matrices(139, 589, 263, layout, batch=2, **types)
    check_every_way(problem, layout, {"a": 2, "b": 14, "c": 4, "d": 12})


@pytest.mark.parametrize("sizes", [(264, 584, 328), (8, 4096, 136), (65, 1027, 33)], ids=str)
def test_a_base_address_changes_no_bit_and_needs_no_workspace(layout, sizes):
    problem = Einsum.matrices(*sizes, layout, c_dtype="bfloat16", out_dtype="float32")
    inputs = make_inputs(problem, np.random.default_rng(0).standard_normal)
    # Lowering sizes the workspace for aligned addresses, so a handler may have that or none.
    for on_hand in {0, problem.plan().workspace_bytes}:
        _, aligned = launch_guarded(problem, inputs, {}, workspace_bytes=on_hand)
        assert np.isfinite(aligned).all()
        for offsets in base_offsets(problem):
            name, result = launch_guarded(problem, inputs, offsets, workspace_bytes=on_hand)
            assert on_tensor_cores(name)
            assert bits(result) == bits(aligned), f"{name} {offsets} {on_hand}"

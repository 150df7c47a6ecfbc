"""The same bits at any address, in every run, in any batch, and as the dense kernels give."""

import jax
import numpy as np
import pytest
from support.einsum import Einsum
from support.forcing import assert_same_bits, bits
from support.guard_bands import launch_guarded
from support.kernel_table import is_mixed, is_postscaled, on_tensor_cores
from support.mixed_problem import MixedProblem
from support.mixed_values import (
    check_launches,
    draw,
    draw_inexact,
    gemm_on_side,
    gemm_operands,
    launch_each,
    typed,
)
from support.problems import HALF_TYPES

import jaxgemm
from jaxgemm._base.devices import planning_device

pytestmark = pytest.mark.gpu

ENCODINGS = {
    "int4 groups": {"code": "uint4", "block": (128, 1), "zero": "uint8"},
    "int4 small groups": {"code": "int4", "block": (32, 1), "scale": "float32"},
    "int8 groups": {"code": "int8", "block": (128, 1), "zero": "int8"},
    "fp8 blocks": {"code": "float8_e4m3fn", "block": (128, 128), "scale": "float32"},
    "raw int4": {"code": "int4"},
}
each_encoding = pytest.mark.parametrize("encoding", ENCODINGS)


def base_offsets(problem):
    """Each buffer alone one element past alignment, then all at once, at two distances."""
    least = {role: np.dtype(problem.dtype_of(role)).itemsize for role in problem.axes}
    alone = [{role: size} for role, size in least.items()]
    return [*alone, least, {role: 16 - size for role, size in least.items()}]


@pytest.mark.parametrize(
    ("sizes", "wide"), [((8, 2048, 160), "bfloat16"), ((136, 512, 160), "float16")], ids=str
)
@each_encoding
def test_a_base_address_changes_no_bit_and_needs_no_workspace(encoding, sizes, wide):
    problem = MixedProblem(*sizes, **ENCODINGS[encoding], wide=wide, c_dtype=wide)
    buffers = draw_inexact(problem).buffers()
    # Lowering sizes the workspace for aligned addresses, so a handler may have that or none.
    for on_hand in {0, problem.plan().workspace_bytes}:
        first, aligned = launch_guarded(problem, buffers, {}, workspace_bytes=on_hand)
        assert is_mixed(first) and np.isfinite(aligned).all()
        for offsets in base_offsets(problem):
            name, result = launch_guarded(problem, buffers, offsets, workspace_bytes=on_hand)
            assert is_mixed(name)
            assert bits(result) == bits(aligned), f"{name} against {first} at {offsets}"


def test_a_streamed_product_has_the_same_bits_at_a_misaligned_base():
    n = 128 * (planning_device(None).sm_count + 3)
    problem = MixedProblem(8, 3584, n, **ENCODINGS["int4 groups"])
    buffers, lowered = draw_inexact(problem).buffers(), problem.plan()
    assert lowered.reduction == "stream"
    results = dict(
        launch_guarded(problem, buffers, offsets, workspace_bytes=lowered.workspace_bytes)
        for offsets in ({}, {"b": 1})
    )
    assert len(results) == 2
    assert_same_bits(results, results[lowered.kernel])


@each_encoding
def test_every_remedy_is_right_at_any_address(encoding, portable):
    problem = MixedProblem(19, 384, 160, **ENCODINGS[encoding], c_dtype="float16", side="a")
    values = draw(problem.but(portable=portable))
    for offsets in base_offsets(problem):
        check_launches(values, offsets=offsets)


@pytest.mark.parametrize("split_k", [1, 4, 16])
def test_kernels_that_scale_alike_agree_in_every_run(launched, split_k):
    problem = MixedProblem(4, 4096, 256, **ENCODINGS["int4 groups"])
    operands = jax.device_put(gemm_operands(draw_inexact(problem)))
    names = [x for x in problem.kernels() if problem.plan(kernel=x, split_k=split_k).kernel]

    def product(x, q, name):
        with jaxgemm.options(kernel=name, split_k=split_k):
            return gemm_on_side(problem, x, q)

    on_each = jax.jit(lambda x, q: jax.numpy.stack([product(x, q, name) for name in names]))
    first = np.asarray(on_each(*operands))
    assert set(launched.names) == set(names)
    assert_same_bits(dict(enumerate([on_each(*operands) for _ in range(50)])), first)
    for postscaled in (False, True):
        alike = {x: first[i] for i, x in enumerate(names) if is_postscaled(x) == postscaled}
        assert_same_bits(alike, next(iter(alike.values())))


@pytest.mark.parametrize("wide", HALF_TYPES)
@each_encoding
def test_unless_postscaled_the_bits_are_those_of_the_dequantized_product(encoding, wide):
    problem = MixedProblem(40, 896, 160, **ENCODINGS[encoding], wide=wide)
    values = draw_inexact(problem)
    dense = Einsum.matrices(problem.m, problem.k, problem.n, dtype=wide, out_dtype="float32")
    inputs = {"a": values.x, "b": typed(values.weights(), wide)}
    name, expected = launch_guarded(dense, inputs, {}, workspace_bytes=0, split_k=1)
    assert on_tensor_cores(name) and not is_mixed(name)
    names = [name for name in problem.kernels() if not is_postscaled(name)]
    assert names
    assert_same_bits(launch_each(values, names, split_k=1), expected)


@pytest.mark.parametrize("k", [1024, 16384 + 256])  # a dense product splits the second
@pytest.mark.parametrize("encoding", ["int4 groups", "int8 groups"])
def test_a_row_does_not_depend_on_its_batch_nor_on_who_dequantizes(launched, encoding, k):
    counts = [1, 7, 40, 300]
    problem = MixedProblem(max(counts), k, 16, **ENCODINGS[encoding])
    values = draw_inexact(problem)
    x, q = gemm_operands(values)
    # The same weights, in groups that no mixed kernel takes.
    scale, zero = (leaf[0].repeat(8, 0) for leaf in (values.scale, values.zero))
    refined = jaxgemm.QuantizedArray(values.codes[0], scale, zero, block=(16, 1))
    batches = [x[-m:] for m in counts]

    with jaxgemm.options(batch_invariant=True):
        products = jax.jit(lambda batches, q: [gemm_on_side(problem, x, q) for x in batches])
        mixed = jax.device_get(products(batches, q))
        assert {is_mixed(x) and not is_postscaled(x) for x in launched.names} == {True}
        launched.clear()
        dense = jax.device_get(products(batches, refined))
        assert {on_tensor_cores(x) and not is_mixed(x) for x in launched.names} == {True}
    for result in [*mixed, *dense]:
        assert bits(result) == bits(mixed[-1][-len(result) :]), len(result)

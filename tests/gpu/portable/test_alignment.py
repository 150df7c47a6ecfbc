"""a and b each get the widest loads that they allow, and no width changes a bit."""

import jax.numpy as jnp
import numpy as np
import pytest
from support.forcing import assert_same_bits, bits
from support.fused_problem import Fused
from support.fused_values import FusedValues, base_offsets
from support.groups import each_family, each_instance

pytestmark = pytest.mark.gpu

M, K, N = 144, 208, 80


@each_instance
def test_base_addresses(instance):
    for layout in ("kn", "mk"):  # each operand with either axis innermost
        problem = Fused(instance.matrices(M, K, N, layout, c_dtype=instance.out_dtype))
        values, results = FusedValues(problem, exact=instance.is_integer), {}
        for index, kernel in enumerate(instance.kernels):
            a, b = (size % 16 for size in kernel.load_bytes)
            offsets = {"a": a, "b": b, "c": 4 * (index % 3), "d": 4 * (index % 4)}
            name, results[name] = values.launch(offsets, kernel=instance.glob, split_k=1)
            assert name == kernel.name, f"{layout} at {offsets}"
        _, aligned = values.launch(kernel=instance.glob, split_k=1)
        assert np.isfinite(aligned).all()
        assert_same_bits(results, aligned)


@pytest.mark.parametrize("layout", ["kn", "mk"])  # in which the pitches of a and b differ
@each_instance
def test_row_pitches(instance, layout):
    element_bytes = jnp.dtype(instance.dtype).itemsize
    for kernel in instance.kernels:
        a, b = (size % 16 // element_bytes for size in kernel.load_bytes)
        sizes = (M, K + a, N + b) if layout == "kn" else (M + a, K + b, N)
        problem = Fused(instance.matrices(*sizes, layout))
        assert instance.pick(problem) == kernel.name
        FusedValues(problem).check([kernel.name])


@each_instance
def test_batch_strides(instance):
    # With 16 matrices interleaved row by row, every pitch is aligned and only the stride is not.
    for excess in (0, 1, 2, 4):
        sizes = {"b": 16, "m": 24, "k": 80 + excess, "n": 48 + excess}
        problem = Fused(instance.einsum("mbk,kbn->bmn", sizes))
        FusedValues(problem).check([instance.pick(problem)])


@pytest.mark.parametrize("sizes", [(144, 592, 80), (8, 4096, 144)], ids=str)
@each_family
def test_the_planners_choice_has_the_same_bits_at_any_address(family, sizes):
    problem = Fused(family.matrices(*sizes, c_dtype=family.out_dtype))
    values = FusedValues(problem, exact=family.is_integer)
    # Lowering sizes the workspace for aligned addresses, so a handler may have that or none.
    for on_hand in {0, problem.plan(kernel=family.glob).workspace_bytes}:
        first, aligned = values.launch(kernel=family.glob, workspace_bytes=on_hand)
        assert np.isfinite(aligned).all()
        for offsets in base_offsets(problem):
            name, result = values.launch(offsets, kernel=family.glob, workspace_bytes=on_hand)
            assert family.has(name)
            assert bits(result) == bits(aligned), f"{name} against {first} at {offsets}"

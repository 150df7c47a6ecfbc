"""The order of summation: slices of K, and what batch invariance needs."""

import functools

import jax
import numpy as np
import pytest
from support.forcing import assert_same_bits, bits, stored_as
from support.fused_problem import Fused
from support.fused_values import FusedValues
from support.groups import INSTANCES, each_family, each_instance
from support.guard_bands import launch_guarded
from support.kernel_table import both_reductions

import jaxgemm

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("sizes", "layout", "split_k"),
    [((144, 1168, 80), "kn", 3), ((67, 1499, 139), "mk", 12)],
    ids=str,
)
@each_instance
def test_slices_are_added_in_order_wherever_they_meet(instance, sizes, layout, split_k):
    m, k, n = sizes
    problem, a, b = instance.matrices(*sizes, layout), *map(instance.inexact, [(m, k), (k, n)])
    name = instance.pick(problem, split_k=split_k)

    def launch(a, **request):
        inputs = dict(zip("ab", stored_as(layout, a, b), strict=True))
        ran, result = launch_guarded(problem, inputs, {}, **request)
        assert ran == name
        return result

    slice_of = np.arange(k) // (-(-k // (instance.step * split_k)) * instance.step)
    partial_sums = [
        launch(
            np.where(slice_of == i, a, np.zeros_like(a)), kernel=name, split_k=1, workspace_bytes=0
        )
        for i in range(split_k)
    ]
    results = {way: launch(a, **x) for way, x in both_reductions(problem, name, split_k).items()}
    assert_same_bits(results, functools.reduce(np.add, partial_sums))


@each_instance
def test_the_epilogue_is_applied_once(instance):
    types = {"c_dtype": instance.out_dtype, "out_dtype": instance.out_dtype}
    for sizes in [(144, 592, 80), (67, 587, 37)]:
        product = instance.matrices(*sizes, batch=2, **types)
        problem = Fused(product, "relu", "n", instance.out_dtype, saves=not instance.is_integer)
        FusedValues(problem).check(both_reductions(problem, instance.pick(problem), 3).values())


@each_family
def test_the_tiles_of_a_family_agree(family):
    members = [x for x in INSTANCES if family.has(x.glob) and x.precision == family.precision]
    for layout in ("kn", "mk"):
        problem = Fused(family.matrices(139, 659, 267, layout))
        values = FusedValues(problem, exact=False)
        results = dict(values.launch(kernel=member.glob, split_k=1) for member in members)
        assert list(results) == [member.pick(problem) for member in members]
        assert_same_bits(results, next(iter(results.values())))


@pytest.mark.parametrize("k", [1027, 16384 + 456])  # the second is split
@each_family
def test_an_element_does_not_depend_on_its_company(launched, family, k):
    """Each product holds the last rows of a and the last columns of b."""
    a, b = family.inexact((136, k)), family.inexact((k, 48))
    shapes = [(136, 48), (1, 48), (7, 47), (136, 1), (1, 1)]
    operands = {(m, n): (a[-m:], b[:, -n:]) for m, n in shapes}
    # 16 bits would hide most differences, unless the sums have no more.
    out_dtype = None if family.precision == "f16" else family.sum_dtype
    gemm = functools.partial(family.gemm, out_dtype=out_dtype)
    with jaxgemm.options(batch_invariant=True):
        products = jax.jit(lambda pairs: {shape: gemm(*pairs[shape]) for shape in pairs})
        results = jax.device_get(products(operands))

    assert family.ran(launched)
    whole = results[shapes[0]]
    assert np.isfinite(whole).all()
    assert [(m, n) for m, n in shapes if bits(results[m, n]) != bits(whole[-m:, -n:])] == []

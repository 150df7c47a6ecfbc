"""Addends, activations, gates and gradients on the dense portable kernels."""

import itertools

import jax
import numpy as np
import pytest
from support import assert_all_exact, assert_exact, f64, integers
from support.fused import ACTIVATIONS, with_pullback
from support.fused_problem import Fused
from support.fused_values import FusedValues, base_offsets
from support.groups import FAMILIES, INSTANCES, each, each_family, each_instance
from support.kernel_table import both_reductions
from support.problems import RESULT_TYPES

pytestmark = pytest.mark.gpu

SIZES = [(144, 208, 80), (67, 203, 139)]
each_float_instance = each("instance", [x for x in INSTANCES if not x.is_integer])
each_float_family = each("family", [x for x in FAMILIES if not x.is_integer])


def check(group, problem, offsets=None):
    FusedValues(problem).check([group.pick(problem, offsets)], offsets)


@each_instance
def test_each_activation_with_a_bias_c_and_what_it_saves(instance):
    for index, (activation, sizes) in enumerate(itertools.product(ACTIVATIONS, SIZES)):
        out_dtype, c_dtype = RESULT_TYPES[index % 3], RESULT_TYPES[index // 3 % 3]
        product = instance.matrices(*sizes, c_dtype=c_dtype, out_dtype=out_dtype)
        check(instance, Fused(product, activation, "n", c_dtype, saves=True))


@each_family
def test_each_shape_of_bias_with_either_layout_of_the_result(family):
    biases = ["n", "m", "mn", "bn", "bmn", ""]
    for bias, layout, sizes in itertools.product(biases, ["knn", "knm"], SIZES):
        product = family.matrices(*sizes, layout, batch=2, out_dtype=family.out_dtype)
        check(family, Fused(product, "relu", bias, family.out_dtype))


@each_float_instance
def test_gated(instance):
    cases = zip(["kn", "kk", "mn", "mk"], ACTIVATIONS, itertools.cycle(RESULT_TYPES), strict=False)
    for (layout, activation, out_dtype), sizes in itertools.product(cases, SIZES):
        product = instance.matrices(*sizes, layout, batch=2, out_dtype=out_dtype)
        check(instance, Fused(product, activation, gated=True, saves=sizes == SIZES[0]))


@each_float_instance
def test_a_split_gates_once(instance):
    for sizes, saves in zip([(144, 592, 80), (67, 587, 37)], [True, False], strict=True):
        product = instance.matrices(*sizes, out_dtype=instance.out_dtype)
        problem = Fused(product, "relu", gated=True, saves=saves)
        FusedValues(problem).check(both_reductions(problem, instance.pick(problem), 3).values())


@each_float_family
def test_every_buffer_at_any_address(family):
    product = family.matrices(*SIZES[0], out_dtype=family.out_dtype)
    for problem in (
        Fused(product, "gelu", "n", family.out_dtype, saves=True),
        Fused(product, "silu", gated=True, saves=True),
    ):
        values = FusedValues(problem)
        for offsets in base_offsets(problem):
            values.check([family.pick(problem, offsets)], offsets)


@each_family
def test_mapped_alpha_and_beta_with_broadcast_operands(launched, family):
    m, k, n = SIZES[1]
    a, b = integers((3, 2, 1, m, k), family.dtype), integers((2, k, n), family.dtype)
    alpha, beta = np.array([[3, -2, 1], [2, 0, -1]], family.sum_dtype)
    clean = f64(integers((3, n), family.out_dtype, bound=100))
    c = clean.astype(family.out_dtype)
    c[1] = 99 if family.is_integer else np.nan  # which a beta of 0 keeps out

    def product(a, b, c, alpha, beta):
        return family.gemm(a, b, c, alpha=alpha, beta=beta)

    result = jax.jit(jax.vmap(product, (0, None, 0, 0, 0)))(a, b, c, alpha, beta)
    assert family.ran(launched)
    terms = zip(f64(a), clean, alpha, beta, strict=True)
    assert_exact(result, np.stack([x * (a @ f64(b)) + y * c for a, c, x, y in terms]))


@each_float_family
def test_the_backward_products_stay_in_the_family(launched, family):
    m, k, n = SIZES[1]
    x, w, cotangent = (integers(shape, family.dtype) for shape in [(m, k), (k, n), (m, n)])
    bias = np.full(n, 0.5, family.dtype)  # so that no sum lies on the kink

    def layer(x, w):
        return family.gemm(x, w, bias=bias, activation="relu")

    results = jax.jit(with_pullback(layer))((x, w), cotangent)
    assert len(launched.names) >= 3 and family.ran(launched)
    z = f64(x) @ f64(w) + 0.5
    slope = f64(cotangent) * (z > 0)
    assert_all_exact(results, (z.clip(0), (slope @ f64(w).T, f64(x).T @ slope)))

"""Every dense portable kernel, in every layout, on shapes from one element to many tiles."""

import itertools

import jax
import numpy as np
import pytest
from support import assert_exact, f64, integers
from support.forcing import assert_each_exact, gemm_in, run_on_each, stored_as
from support.fused_problem import Fused
from support.fused_values import FusedValues
from support.groups import EIGHT_LAYOUTS, INSTANCES, each_family, each_instance
from support.guard_bands import launch_guarded
from support.kernel_table import LAYOUTS
from support.special_values import with_nan_and_inf

import jaxgemm

pytestmark = pytest.mark.gpu

# M, K and N. Each ends in a partial tile, and K goes round the deepest ring of stages.
SIZES = {"aligned": (144, 656, 272), "odd": (139, 659, 267)}
WMMA_SIZES = ["64x64x32", "64x64x128", "128x128x64", "128x128x96", "128x128x128", "256x256x96"]


def check(instance, product, **request):
    problem = Fused(product)
    FusedValues(problem).check([{"kernel": instance.pick(problem, **request), **request}])


@each_instance
def test_every_name_through_the_api(native, instance):
    m, k, n = 144, 208, 80
    a, b = integers((m, k), instance.dtype), integers((k, n), instance.dtype)
    c = integers((m, n), instance.out_dtype, bound=200)
    names = [*(kernel.name for kernel in instance.kernels), native.REFERENCE_KERNEL]

    def product(a, b, c):
        return jaxgemm.gemm(a, b, c, alpha=3, beta=-2, precision=instance.jax_precision)

    assert_each_exact(run_on_each(names, product, a, b, c), 3 * f64(a) @ f64(b) - 2 * f64(c))


@pytest.mark.parametrize("sizes", SIZES.values(), ids=list(SIZES))
@each_instance
def test_eight_layouts_on_partial_tiles(instance, sizes):
    for layout in EIGHT_LAYOUTS:
        check(instance, instance.matrices(*sizes, layout, c_dtype=instance.out_dtype), split_k=1)


def gemm_in_any(group, layout, a, b, c, **keywords):
    """A column-major result is the row-major product of the swapped, transposed operands."""
    if layout[2] == "n":
        return group.gemm(a, b, c, layout=layout, **keywords)
    swapped = {"k": "k", "n": "m"}[layout[1]] + {"k": "k", "m": "n"}[layout[0]]
    return group.gemm(b, a, c, layout=swapped, **keywords)


def check_through_the_api(launched, groups, layout, sizes):
    """Each of these groups of one type on each M, K and N, with alpha and beta."""
    (dtype,), (out_dtype,) = {x.dtype for x in groups}, {x.out_dtype for x in groups}
    stored, expected = [], []
    for m, k, n in sizes:
        a, b = integers((m, k), dtype, seed=1), integers((k, n), dtype, seed=2)
        c = np.asarray(integers((m, n), out_dtype, bound=100))
        total = 2 * f64(a) @ f64(b) - 3 * f64(c)
        stored.append((*stored_as(layout, a, b), c if layout[2] == "n" else c.T.copy()))
        expected.append(total if layout[2] == "n" else total.T)

    @jax.jit
    def products(stored):
        return [[gemm_in_any(x, layout, *own, alpha=2, beta=-3) for x in groups] for own in stored]

    for results, truth in zip(products(stored), expected, strict=True):
        assert_each_exact(dict(zip(map(str, groups), results, strict=True)), truth)
    of_each = [{kernel.name for kernel in x.kernels} & set(launched.names) for x in groups]
    assert all(of_each) and set.union(*of_each) == set(launched.names)


@pytest.mark.parametrize("layout", EIGHT_LAYOUTS)
def test_wmma_with_both_accumulators_and_three_instruction_shapes(launched, layout):
    instances = [instance for instance in INSTANCES if "_wmma_" in instance.glob]
    assert {(x.glob.split("_")[4], x.precision) for x in instances} == set(
        itertools.product(["16x16x16", "32x8x16", "8x32x16"], ["full", "f16"])
    )
    sizes = [(m, k, n) for m, n, k in (map(int, size.split("x")) for size in WMMA_SIZES)]
    check_through_the_api(launched, instances, layout, sizes)


@each_family
def test_layouts_through_the_api(launched, family):
    for layout in ("knn", "kkm", "mnm", "mkn"):
        check_through_the_api(launched, [family], layout, [(72, 83, 48)])


@each_instance
def test_sizes_of_one_and_a_k_shorter_than_a_step(instance):
    sizes = [(1, 64, 1), (200, 72, 1), (1, 300, 133), (65, 3, 72), (129, 1, 200), (1, 1, 1)]
    for size, layout in itertools.product(sizes, ["kn", "mk"]):
        check(instance, instance.matrices(*size, layout))


@each_instance
def test_many_tiles_and_many_matrices(instance):
    check(instance, instance.matrices(1424, 48, 1296, out_dtype=instance.sum_dtype))
    check(instance, instance.matrices(3, 5, 7, "kk", batch=70000))


@each_instance
def test_a_batch_inside_the_rows_and_two_contracted_axes(instance):
    sizes = {"b": 2, "m": 80, "n": 48, "o": 3}
    specs = ["mbk,kbn->bmn", "bmk,kn->bnm", "bomk,bonk->bmn", "bomk,bokn->bmn", "bkom,bokn->bmn"]
    # The longest runs of K hold several whole stages, and then part of one.
    for spec, k in itertools.product(specs, [80, 43, 400]):
        own = {axis: size for axis, size in (sizes | {"k": k}).items() if axis in spec}
        for split_k in (1, 2):
            check(instance, instance.einsum(spec, own), split_k=split_k)


@pytest.mark.parametrize("instance", [x for x in INSTANCES if not x.is_integer], ids=str)
def test_nan_and_inf_stay_in_their_own_row_and_column(instance):
    for (m, k, n), layout in itertools.product([(72, 104, 40), (67, 99, 37)], LAYOUTS):
        a, b, expected = with_nan_and_inf(m, k, n, instance.dtype)
        problem = instance.matrices(m, k, n, layout, batch=3)
        inputs = dict(zip("ab", stored_as(layout, a, b), strict=True))
        name, result = launch_guarded(problem, inputs, {}, workspace_bytes=0, kernel=instance.glob)
        assert instance.has(name)
        assert_each_exact({f"{name} {layout} {k}": result}, expected)


def test_f16_sums_run_here_unforced_since_hopper_has_no_kernel_for_them(launched):
    a, b = integers((136, 203), "float16"), integers((203, 72), "float16")
    for layout in LAYOUTS:
        result = gemm_in(layout, *stored_as(layout, a, b), precision="F16_F16_F16")
        assert_exact(result, f64(a) @ f64(b))
    assert launched.names_match("sm80_mma_f16_*_f16acc_*")

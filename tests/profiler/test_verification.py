import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgemm._profiler.problems.arrays import OPERAND_TYPES, TYPES, Tensor
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running.workload import Workload

TRIPLES = [
    ("f16", "f16", "f16"),
    ("bf16", "bf16", "bf16"),
    ("f32", "tf32", "f32"),
    ("e4m3", "e5m2", "bf16"),
    ("s4", "bf16", "f32"),
    ("f16", "e2m1", "f16"),
    ("s8", "u8", "s32"),
    ("u4", "s8", "f32"),
]


def workload_of(types, k, layouts=("row",) * 3, **options):
    tensors = [Tensor(TYPES[name], layout) for name, layout in zip(types, layouts, strict=True)]
    return Workload(GemmProblem(12, 20, k, *tensors, **options), set_count=1, seed=0)


def as_float64(workload):
    return [np.asarray(array).astype(np.float64) for array in workload.inputs[-1]]


def errors(workload, values, strict=True):
    result = jnp.asarray(values.astype(workload.problem.result_shape.dtype))
    return workload.describe_errors(result, strict=strict)


def test_the_triples_cover_every_operand_type():
    assert {name for a, b, _ in TRIPLES for name in (a, b)} == set(OPERAND_TYPES)


@pytest.mark.parametrize("types", TRIPLES, ids="-".join)
def test_the_true_product_passes_and_small_faults_do_not(types):
    workload = workload_of(types, k=4096)
    a, b = as_float64(workload)
    exact = a @ b
    assert errors(workload, exact) == ""
    assert (
        workload.describe_errors(
            jax.jit(workload.problem.with_xla)(*workload.inputs[-1]), strict=True
        )
        == ""
    )

    assert errors(workload, a[:, :-8] @ b[:-8])  # a dropped step of K
    faulty = exact.copy()
    faulty[7, 11] += 1 if types[2] == "s32" else exact.std() / 8
    assert errors(workload, faulty).startswith("1 of 240 elements are wrong; the first, at [7, 11]")
    assert workload.describe_errors(workload.results[-1], strict=True).startswith("240 of 240")


def test_a_long_sum_allows_truncation_but_not_a_dropped_step():
    workload = workload_of(("bf16", "bf16", "f32"), k=65536)
    a, b = as_float64(workload)
    truncated = np.zeros((12, 20))
    for start in range(0, 65536, 16):
        fraction, exponent = np.frexp(truncated + a[:, start : start + 16] @ b[start : start + 16])
        truncated = np.ldexp(np.trunc(fraction * 2**24), exponent - 24)
    assert errors(workload, truncated) == ""
    assert errors(workload, a[:, 16:] @ b[16:])


def test_only_peers_may_round_partial_sums():
    workload = workload_of(("bf16",) * 3, k=4096)
    a, b = as_float64(workload)
    halves = [a[:, :2048] @ b[:2048], a[:, 2048:] @ b[2048:]]
    rounded_twice = sum(half.astype(jnp.bfloat16).astype(np.float64) for half in halves)
    assert errors(workload, rounded_twice, strict=True)
    assert errors(workload, rounded_twice, strict=False) == ""
    assert errors(workload, halves[0], strict=False)


@pytest.mark.parametrize("types", [("f16", "f16", "f32"), ("s8", "s8", "s32")], ids="-".join)
def test_layouts_batches_and_the_epilogue(types):
    workload = workload_of(types, 40, ("column", "row", "column"), alpha=3, beta=-2, batch_count=2)
    a, b, c = as_float64(workload)
    product = (a.swapaxes(1, 2) @ b).swapaxes(1, 2)
    assert errors(workload, 3 * product - 2 * c) == ""
    assert errors(workload, 3 * product)
    for compute in (workload.problem.with_jaxgemm, workload.problem.with_xla):
        assert errors(workload, np.asarray(jax.jit(compute)(*workload.inputs[-1]))) == ""


def test_overflow_to_infinity_is_right_only_where_it_is_due():
    workload = workload_of(("f16",) * 3, k=64, alpha=8192)
    a, b = as_float64(workload)
    with np.errstate(over="ignore"):
        rounded = (8192 * a @ b).astype(np.float16)
    assert np.isinf(rounded).any()
    assert errors(workload, rounded) == ""
    assert errors(workload, np.copysign(np.inf, rounded))

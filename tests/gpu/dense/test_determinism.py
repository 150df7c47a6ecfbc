"""The same bits in every run and, under `batch_invariant`, in every company."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_as_accurate_as_xla, normal
from support.einsum import Einsum
from support.forcing import assert_same_bits, bits, gemm_in, stored_as
from support.kernel_table import TENSOR_CORES, distinct_ways, representatives

import jaxgemm

pytestmark = pytest.mark.gpu

COUNTS = [1, 7, 128, 1000]


def gemm(a, b, layout="kn"):
    return gemm_in(layout, a, b, out_dtype="float32")  # 16 bits would hide most differences


def test_200_runs_give_the_same_bits(launched):
    a, b = normal((4, 16384), "bfloat16"), normal((16384, 256), "bfloat16")
    problem = Einsum.matrices(4, 16384, 256, out_dtype="float32")
    ways = distinct_ways(problem, representatives("bfloat16", "kn"), [1, 8, 32], workspaces=[None])

    @jax.jit
    def every_way(a, b):
        with jaxgemm.options(kernel="*"):
            results = [gemm(a, b)]
        for request in ways.values():
            with jaxgemm.options(kernel=request["kernel"], split_k=request["split_k"]):
                results.append(gemm(a, b))
        return jnp.stack(results)

    first = every_way(a, b)
    assert set(launched.names) == {problem.plan().kernel, *(x["kernel"] for x in ways.values())}
    assert_as_accurate_as_xla(first[0], a, b)
    assert_same_bits({run: every_way(a, b) for run in range(200)}, first)


@pytest.mark.parametrize(
    ("k", "layout"), [(4096, "kk"), (1027, "kn"), (1027, "kk"), (16384 + 456, "kn")]
)
def test_an_element_does_not_depend_on_its_company(launched, k, layout):
    """Each product holds the last rows of a and the last columns of b."""
    a, b = np.asarray(normal((1000, k), "bfloat16")), np.asarray(normal((k, 1000), "bfloat16"))
    shapes = [(m, n) for m in COUNTS for n in (256, 255)] + [(256, n) for n in COUNTS] + [(1, 1)]
    operands = {(m, n): stored_as(layout, a[-m:], b[:, -n:]) for m, n in [*shapes, (1000, 1000)]}
    with jaxgemm.options(batch_invariant=True):
        products = jax.jit(lambda pairs: {shape: gemm(*pairs[shape], layout) for shape in pairs})
        results = jax.device_get(products(operands))

    assert launched.names_match(TENSOR_CORES)
    whole = results[1000, 1000]
    assert [(m, n) for m, n in shapes if bits(results[m, n]) != bits(whole[-m:, -n:])] == []
    assert_as_accurate_as_xla(whole[-7:], a[-7:], b)


@pytest.mark.parametrize("k", [4096, 16384 + 456])
def test_a_matrix_does_not_depend_on_its_batch_or_its_address(launched, k):
    a, b = np.asarray(normal((24, 8, k), "float16")), np.asarray(normal((24, k, 40), "float16"))
    shifted_a, shifted_b = (np.pad(x[-1].ravel(), (1, 0)) for x in (a, b))

    @jax.jit
    def companies(a, b, shifted_a, shifted_b):
        return {
            "alone": gemm(a[-1], b[-1]),
            "in a batch of 3": gemm(a[-3:], b[-3:])[-1],
            "in a batch of 24": gemm(a, b)[-1],
            "against shared weights": jax.vmap(gemm, (0, None))(a, b[-1])[-1],
            "2 bytes past alignment": gemm(
                shifted_a[1:].reshape(8, k), shifted_b[1:].reshape(k, 40)
            ),
        }

    with jaxgemm.options(batch_invariant=True):
        results = companies(a, b, shifted_a, shifted_b)
    assert launched.names_match(TENSOR_CORES)
    assert_same_bits(results, results["alone"])
    assert_as_accurate_as_xla(results["alone"], a[-1], b[-1])

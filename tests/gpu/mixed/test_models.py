"""Quantized weights as models use them, on the planner's own kernels, for few rows and many."""

import jax
import numpy as np
import pytest
from support import assert_all_exact, assert_exact, f64, integers
from support.exact_weights import weights
from support.kernel_table import is_mixed

from jaxgemm import gemm

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("m", [3, 200])]

SETTINGS = {
    "int4 groups": {"code_type": "uint4", "block": (128, 1), "zero": "uint8"},
    "act-order": {"code_type": "int4", "block": (128, 1), "order": True},
    "int8 channels": {"code_type": "int8", "block": (None, 1), "scale": "float32"},
    "fp8 blocks": {"code_type": "float8_e4m3fn", "block": (128, 128), "scale": "float32"},
    "mxfp4": {"code_type": "float4_e2m1fn", "block": (32, 1), "scale": "float8_e8m0fnu"},
}


@pytest.mark.parametrize("wide", ["float16", "bfloat16"])
def test_the_forward_and_the_backward_product(launched, generation, wide, m):
    layers = [weights((384, 272), **{"scale": wide, **x}) for x in SETTINGS.values()]
    x, cotangent = integers((m, 384), wide), integers((m, 272), wide)

    def both_ways(x, q, cotangent):
        value, pullback = jax.vjp(lambda x: gemm(x, q), x)
        return value, *pullback(cotangent)

    every_layer = jax.jit(lambda x, qs, cotangent: [both_ways(x, q, cotangent) for q in qs])
    results = every_layer(x, [q for q, _ in layers], cotangent)
    assert_all_exact(results, [(f64(x) @ w, f64(cotangent) @ w.T) for _, w in layers])
    assert launched.names_match(generation) and all(map(is_mixed, launched.names))
    assert len(launched.names) >= 2 * len(layers)


# Odd sizes put each layer at another offset from alignment.
@pytest.mark.parametrize("sizes", [(384, 144), (259, 37)], ids=["aligned", "odd"])
def test_stacked_weights_under_scan_and_as_a_batch(launched, generation, sizes, m):
    stacks = [weights((3, *sizes), **settings) for settings in SETTINGS.values()]
    x = integers((m, sizes[0]), "bfloat16")

    @jax.jit
    def scanned_and_batched(x, qs):
        def products(qs):
            return [gemm(x, q, out_dtype="float32") for q in qs]

        return jax.lax.map(products, qs), products(qs)

    for results in jax.device_get(scanned_and_batched(x, [q for q, _ in stacks])):
        for result, (_, w) in zip(results, stacks, strict=True):
            assert_exact(result, np.matmul(f64(x), w))
    assert launched.names_match(generation) and all(map(is_mixed, launched.names))

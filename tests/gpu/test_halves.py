"""Every kernel that gates reads the halves of one weight as it reads two weights."""

import jax
import jax.numpy as jnp
import pytest
from support import assert_exact, f64
from support.accelerated import array, assert_same_value_and_gradient
from support.halves import SPELLINGS

from jaxgemm import accelerate, explain, gated_gemm, options, quantize
from jaxgemm._base.devices import planning_device
from jaxgemm._explain.walk import verdicts

pytestmark = pytest.mark.gpu

D, F = 512, 208  # F ends within a tile, where the other half would show
GATE_AND_UP = {
    "split": lambda w: (w[:, :F], w[:, F:]),
    "second_half_gates": lambda w: (w[:, F:], w[:, :F]),
    "gemma": lambda w: (w[0].T, w[1].T),
    "einsum_middle": lambda w: (w[:, 0], w[:, 1]),
}


@pytest.mark.parametrize("rows", [5, 200])
@pytest.mark.parametrize(
    ("name", "codes"),
    [
        *((name, None) for name in GATE_AND_UP),
        *(("split", "uint4"), ("gemma", "uint4")),  # a case runs dozens of kernels
        *(("second_half_gates", "int8"), ("einsum_middle", "int8"), ("gemma", "int8")),
    ],
)
def test_the_bits_are_those_of_two_weights(native, launched, name, codes, rows):
    spelling = SPELLINGS[name]
    x, w = array(1, rows, D), array(*spelling.shape(D, F), seed=1) / 8
    if codes:
        block = [128 if axis == spelling.depth % w.ndim else 1 for axis in range(w.ndim)]
        w = quantize(w, codes, block=block, symmetric=codes == "int8")

    def two_weights(x, w):
        # Dense ones are copied as they lie, so that the same kernels take them.
        if name == "gemma" and not codes:
            return accelerate(lambda *y: jax.nn.silu(x @ y[0].T) * (x @ y[1].T))(*jnp.unstack(w))
        return gated_gemm(x, *GATE_AND_UP[name](w))

    able, _ = verdicts(two_weights, (x, w), planning_device("H100"))
    kernels = sorted(able.keys() - {native.REFERENCE_KERNEL})
    assert any(kernel.startswith("sm90_") for kernel in kernels)
    for kernel in kernels:
        with options(kernel=kernel, split_k=1):
            one_weight = accelerate(lambda x, w: spelling.fn(x, w))
            assert "XLA" not in explain(one_weight, x, w, device="H100")[0].reason
            launched.clear()
            ours, expected = jax.jit(one_weight)(x, w), two_weights(x, w)
        assert launched.names == [kernel] * 2
        assert_exact(ours, f64(expected))


@pytest.mark.parametrize("name", ["split", "gemma"])
def test_layers_of_a_stack_and_their_gradients(launched, name):
    spelling = SPELLINGS[name]

    def layers(x, stack):
        return jax.lax.scan(lambda _, w: (None, spelling.fn(x, w)), None, stack)[1]

    assert_same_value_and_gradient(layers, array(1, 24, D), array(3, *spelling.shape(D, F)) / 8)
    assert launched.names_match("sm90_*")

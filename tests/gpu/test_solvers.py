"""Solvers converge on the kernels as they do on XLA, and so do their derivatives."""

import jax
import numpy as np
import pytest
from support import f64, normal, solvers
from support.accelerated import loss_of

from jaxgemm import accelerate
from tools.fuzz.oracles.bound import assert_within_bound

pytestmark = pytest.mark.gpu

SIZE, COLUMNS = 512, 64  # with many more unknowns in f32, lineax's CG reports a breakdown


@pytest.mark.parametrize("name", ["cg", "bicgstab", "custom_root", "lineax"])
def test_a_solution_and_its_gradient(launched, name):
    fn = solvers.SOLVERS[name]
    w = normal((SIZE, SIZE), "float32") / np.float32(SIZE**0.5)
    b = normal((SIZE, COLUMNS), "float32")

    def with_gradient(fn):
        return jax.jit(lambda w, b: (fn(w, b), jax.grad(loss_of(fn), (0, 1))(w, b)))

    ours = jax.block_until_ready(with_gradient(accelerate(fn))(w, b))
    assert any(kernel.startswith("sm90_wgmma_tf32") for kernel in launched.names)
    with jax.enable_x64(True):
        truth = with_gradient(fn)(f64(w), f64(b))
    assert_within_bound(ours, with_gradient(fn)(w, b), truth)

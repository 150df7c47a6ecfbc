"""At most twice the error of plain `jit` on the same GPU, in values and in gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import f64, normal
from support.programs import cuda_ops

from jaxgemm import accelerate
from tools.fuzz.cases import Dice, Limits, Outcome
from tools.fuzz.einsums import MODES, Einsum
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain

pytestmark = pytest.mark.gpu

# With the start of the name of what runs the value and each gradient.
EINSUMS = {
    "matrix-vector": ("f32", "mk,k->m", {"m": 100, "k": 1000}, ["xla"] * 3),
    "batched 3x3": ("f32", "zmk,zkn->zmn", {"z": 1000, "m": 3, "k": 3, "n": 3}, ["xla"] * 3),
    "thin": ("f32", "zmk,zkn->zmn", {"z": 113, "m": 43, "k": 16, "n": 710}, ["xla"] * 3),
    "tf32": ("f32", "mk,kn->mn", {"m": 64, "k": 300, "n": 200}, ["sm90_wgmma_tf32"] * 3),
    "deep": ("bf16-to-f32", "mk,kn->mn", {"m": 900, "k": 2658, "n": 600}, ["xla", "sm90", "sm90"]),
    "shallow": ("bf16-to-f32", "mk,kn->mn", {"m": 72, "k": 128, "n": 1000}, ["sm90"] * 3),
}


@pytest.mark.parametrize(("mode", "spec", "sizes", "kernels"), EINSUMS.values(), ids=EINSUMS)
def test_an_einsum(mode, spec, sizes, kernels):
    outcome = Outcome(f"einsum/{mode}", 0)
    Einsum(MODES[mode], spec, sizes).check(Dice(0, Limits()), outcome)
    routes = outcome.details["routes"]
    assert all(x.startswith(y) for (x, _), y in zip(routes, kernels, strict=True))


def test_conjugate_gradients_solve_a_gaussian_process():
    points = np.random.default_rng(0).uniform(size=(1000, 2))
    gram = np.exp(-np.square(points[:, None] - points).sum(-1) / 0.08) + 0.01 * np.eye(1000)
    gram, y = np.float32(gram), np.float32(np.sin(6 * points).sum(1))

    def solve(gram, y):
        def step(_, state):
            x, residual, direction = state
            image, square = gram @ direction, residual @ residual
            size = square / (direction @ image)
            residual -= size * image
            return (
                x + size * direction,
                residual,
                residual + residual @ residual / square * direction,
            )

        return jax.lax.fori_loop(0, 300, step, (jnp.zeros_like(y), y, y))[0]

    truth = np.linalg.solve(f64(gram), f64(y))
    ours, plain = (np.linalg.norm(jax.jit(f)(gram, y) - truth) for f in (accelerate(solve), solve))
    assert ours <= 2 * plain


@pytest.mark.parametrize("grad_inside", [False, True])
def test_a_softmaxs_gradient_where_the_classes_weights_share_a_component(launched, grad_inside):
    x = normal((256, 128), "bfloat16")
    w = (normal((128, 64), "float32") * 0.02 + normal((128, 1), "float32") * 0.2).astype(x.dtype)

    def loss(x):
        logits = jnp.dot(x, w, preferred_element_type="float32")
        return -jax.nn.log_softmax(logits)[np.arange(256), np.arange(256) % 64].sum()

    ours = accelerate(jax.grad(loss)) if grad_inside else jax.grad(accelerate(loss))
    assert_as_accurate_as_plain(ours, jax.grad(loss), x)
    assert launched.names_match("sm90_*mma_bf16_*") and cuda_ops(ours, x)["dot_general"] == 0


@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_exact"])
def test_an_activation_at_the_highest_precision(launched, name):
    activation = getattr(jax.nn, name, lambda z: jax.nn.gelu(z, approximate=False))

    def layer(x, w):
        return activation(jnp.dot(x, w, precision="highest") / 8)

    x, w = (normal((256, 64), "float32", seed) for seed in range(2))
    assert_as_accurate_as_plain(accelerate(layer), layer, x, w.T)
    assert launched.names_match("sm*_f32_*")

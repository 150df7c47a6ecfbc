import jax
import jax.numpy as jnp
import pytest

import jaxgemm

pytestmark = pytest.mark.gpu


def operands(size):
    return jax.random.normal(jax.random.key(0), (2, size, size), jnp.bfloat16) / size**0.5


def test_a_long_program_is_on_the_wall_clock_and_each_sides_kernels_are_named(launched):
    step = jax.jit(lambda x, w: jnp.tanh(x @ w), donate_argnums=0)
    found = jaxgemm.compare(step, *operands(8191))
    assert launched.names_match("sm90_*")
    assert "sm90_" in found.accelerated.kernels[0].name
    assert not any("jaxgemm" in kernel.name for kernel in found.plain.kernels)
    assert found.difference < 0.01 and not any("GPU's clock" in note for note in found.notes)


def test_a_short_program_is_on_the_gpus_clock(launched):
    found = jaxgemm.compare(jnp.matmul, *operands(128), where=lambda product: True)
    assert launched.names_match("sm90_*")
    (kernel,) = found.accelerated.kernels
    assert "sm90_" in kernel.name and kernel.launches == 1
    assert "GPU's clock" in found.notes[-1]

"""The steps that a grouped call takes, and those that XLA applies after it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from support.accelerated import array, assert_same_value_and_gradient, fused, int4, loss_of
from support.steps import SIZES, Stepped, plain_ragged

import jaxgemm
from jaxgemm import accelerate, explain
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain

X, W, COLUMNS, ROWS = array(24, 64), array(4, 64, 48, seed=1), array(48), array(24, 1, seed=2)


def experts(x, w):
    return lax.ragged_dot(x, w, SIZES)


@pytest.mark.parametrize(
    ("fn", "w", "s", "expected"),
    [
        (lambda x, w, s: nn.sigmoid(experts(x, w) * s), W, ROWS, "scale sigmoid"),
        (
            lambda x, w, s: jnp.tanh(experts(x, w) * s),
            int4(4, 64, 48, block=(1, 32, 1)),
            COLUMNS,
            "scale tanh",
        ),
        (lambda x, w, s: nn.gelu(experts(x, w) / 3 + s), W, COLUMNS, "alpha bias gelu"),
    ],
)
def test_accelerate_folds_them(on_kernels, fn, w, s, expected):
    assert fused(fn, X, w, s) == [expected]
    (entry,) = explain(accelerate(fn), X, w, s, device="H100")
    assert "_grouped_" in entry.kernel and "XLA" not in entry.reason
    assert_same_value_and_gradient(fn, X, w, s)


def test_an_activation_stays_with_the_gate_that_xla_applies(native):
    assert fused(lambda x, w: nn.silu(experts(x, w)) * experts(x, -w), X, W) == ["", ""]


def test_nothing_is_folded_into_a_weight_gradient(native):
    def fn(w):
        return 0.5 * jax.grad(loss_of(lambda w: experts(X, w)))(w)

    assert fused(fn, W) == [""]


def test_they_follow_the_rows_where_xla_sorts_those(on_kernels):
    def mapped(multiply):
        def layer(x, w, scale):
            return nn.sigmoid(multiply(x, w) * scale)

        return jax.vmap(jax.vmap(layer, (0, 0, 0)), (0, None, 0))

    args = array(2, 3, 24, 64), array(3, 4, 64, 48, seed=1), array(2, 3, 24, 1, seed=2)
    ours = accelerate(mapped(lambda x, w: jaxgemm.ragged_dot(x, w, SIZES)))
    (entry,) = explain(ours, *args, device="H100")
    assert entry.fused == ("scale", "sigmoid") and "XLA sorts the rows" in entry.reason
    assert_as_accurate_as_plain(ours, mapped(plain_ragged), *args)


def test_xla_applies_a_scalar_that_differs_between_batch_entries(native):
    case = Stepped("ragged", "scalars")
    a, b, given = case.args
    a, given = jax.tree.map(lambda x: np.stack([x, x]), (a, given))
    (entry,) = explain(jax.vmap(case.ours, (0, None, 0)), a, b, given, device="H100")
    assert "_grouped_" in entry.kernel and "XLA applies alpha and c afterwards" in entry.reason

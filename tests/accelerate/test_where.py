"""`where` takes or leaves each product, whatever routing predicts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.accelerated import array, assert_as_accurate_as_plain, gradient_of, int4
from support.programs import spec

from jaxgemm import accelerate, explain

pytestmark = pytest.mark.by_gain

FIELDS = "product", "shapes", "dtypes", "flops", "place", "scope", "inside", "repeats"


@jax.jit
def project(x, w):
    with jax.named_scope("projection"):
        return x @ w


def model(x, w):
    with jax.named_scope("first"):
        x = project(x, w)
    with jax.named_scope("loop"):
        return lax.scan(lambda x, _: (project(x, w), None), x, length=3)[0]


def test_it_is_told_what_explain_shows():
    args, asked = (spec((8, 32)), spec((32, 32))), []
    fn = jax.named_scope("model")(accelerate(model, where=asked.append))
    shown = explain(fn, *args)
    assert [[getattr(x, name) for name in FIELDS] for x in asked] == [
        [getattr(x, name) for name in FIELDS] for x in shown
    ]
    first, second = asked
    assert (first.scope, second.scope) == ("model/first/projection", "model/loop/projection")
    assert (second.inside, second.repeats) == (("scan", "project"), 3)
    assert (first.shapes, first.flops) == (((8, 32), (32, 32), (8, 32)), 2 * 8 * 32 * 32)
    assert "test_where.py" in first.place and "(project)" in first.place


def test_two_calls_of_one_function_may_get_different_answers(on_kernels, launched):
    fn = accelerate(model, where=lambda product: "first" in product.scope, strict=True)
    args = array(8, 32), array(32, 32, seed=1) / 4
    first, second = explain(fn, *args, device="H100")
    assert first.kernel.startswith("sm90_") and second.reason == "`where` leaves it"
    assert_as_accurate_as_plain(gradient_of(fn, args), gradient_of(model, args), *args)
    assert launched.names
    assert explain(gradient_of(fn, args), *args, device="H100").taken == 3  # with its gradients


@pytest.mark.parametrize("shape", [(3, 3, 3), (1, 100, 100), (67, 99, 131)])
def test_small_f32_products_are_taken_on_an_exact_kernel(shape):
    m, n, k = shape
    fn = accelerate(jnp.matmul, where=lambda product: np.True_)
    (entry,) = explain(fn, spec((m, k), "float32"), spec((k, n), "float32"), device="H100")
    assert "_f32_" in entry.kernel


def test_convolutions_and_ragged_products_are_asked_about():
    def fn(x, w):
        layout = "NHWC", "HWIO", "NHWC"
        y = lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout)
        return lax.ragged_dot(y.reshape(-1, 16), w[0], jnp.array([10, 20, 2]))

    def taken(answer):
        found = explain(accelerate(fn, where=lambda product: answer), *args, device="H100")
        assert [x.flops for x in found] == [2 * 32 * 16 * 144, 2 * 32 * 16 * 16]
        return [x.kernel != "xla" for x in found]

    args = spec((2, 4, 4, 16)), spec((3, 3, 16, 16))
    assert list(map(taken, (True, None, False))) == [[True, True], [False, True], [False, False]]


def test_a_quantized_weight_that_is_left_is_dequantized():
    fn, args = accelerate(jnp.matmul, where=lambda product: False), (array(8, 32), int4(32, 16))
    assert len(explain(fn, *args, device="H100").dequantizations) == 1
    assert_as_accurate_as_plain(fn, jnp.matmul, *args)


def test_errors():
    with pytest.raises(TypeError, match="where must be a function of a product, or None, got True"):
        accelerate(model, where=True)
    with pytest.raises(TypeError, match=r"True, False or None, but for bf16\[8,32\].*returned 'x'"):
        jax.eval_shape(accelerate(model, where=lambda product: "x"), spec((8, 32)), spec((32, 32)))

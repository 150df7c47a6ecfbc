"""`conv_general_dilated` takes, returns and refuses what the `jax.lax` function does."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import integers

import jaxgemm

NHWC = ("NHWC", "HWIO", "NHWC")
X, W = (2, 6, 5, 4), (3, 2, 4, 6)
SWAPPED = lax.ConvDimensionNumbers((0, 3, 2, 1), (3, 2, 1, 0), (0, 3, 2, 1))

# The shapes, the type, the arguments, and what `explain` says if no kernel runs it.
CALLS = {
    "lists": (X, W, "bfloat16", {"window_strides": [2, 1], "padding": [[1, -1], [0, 2]]}, None),
    "arrays": (X, W, "float16", {"rhs_dilation": np.array([2, 1]), "padding": "same_lower"}, None),
    "w before h": (
        X,
        W,
        "bfloat16",
        {"dimension_numbers": SWAPPED, "window_strides": (2, 1)},
        None,
    ),
    "f32 result": (X, W, "bfloat16", {"preferred_element_type": jnp.float32}, None),
    "highest": (X, W, "bfloat16", {"precision": "highest"}, None),
    "f16 sums": (X, W, "float16", {"precision": "F16_F16_F16"}, "follows precision=F16_F16_F16"),
    "f32": (X, W, "float32", {}, "no kernel convolves float32"),
    "complex": (X, W, "complex64", {}, "no kernel convolves complex64"),
    "nchw": ((2, 4, 6, 5), (6, 4, 3, 2), "float16", {"dimension_numbers": None}, "NCHW x OIHW"),
    "whio": (X, W, "float16", {"dimension_numbers": ("NHWC", "WHIO", "NHWC")}, "NHWC x WHIO"),
    "grouped": (X, (3, 2, 2, 6), "bfloat16", {"feature_group_count": 2}, "count is 2"),
    "batch groups": (X, W, "bfloat16", {"batch_group_count": 2}, "batch_group_count is 2"),
    "1-D": (
        (2, 6, 4),
        (3, 4, 6),
        "bfloat16",
        {"window_strides": (2,), "dimension_numbers": ("NWC", "WIO", "NWC")},
        "1-D convolution",
    ),
}


def with_arguments(convolve, arguments):
    given = {"window_strides": (1, 1), "padding": "SAME", "dimension_numbers": NHWC} | arguments
    return lambda x, w: convolve(x, w, **given)


def test_the_signature():
    def described(fn):
        return [(x.name, x.kind, x.default) for x in inspect.signature(fn).parameters.values()]

    assert described(jaxgemm.conv_general_dilated) == described(lax.conv_general_dilated)


@pytest.mark.parametrize("name", CALLS)
def test_values_types_and_what_runs(on_kernels, name):
    x_shape, w_shape, dtype, arguments, reason = CALLS[name]
    x, w = integers(x_shape, dtype, bound=1), integers(w_shape, dtype, bound=1)

    def value_and_gradients(convolve):
        y, backward = jax.vjp(with_arguments(convolve, arguments), x, w)
        return y, backward(jnp.sign(y))

    ours, theirs = jax.jit(
        lambda: [value_and_gradients(each.conv_general_dilated) for each in (jaxgemm, lax)]
    )()
    assert jax.tree.map(jax.typeof, ours) == jax.tree.map(jax.typeof, theirs)
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)
    call = with_arguments(jaxgemm.conv_general_dilated, arguments)
    (entry,) = jaxgemm.explain(call, x, w, device="H100")
    assert (entry.kernel == "xla" and reason in entry.reason) if reason else "sm90" in entry.kernel


def test_integers(path):
    x, w = integers(X, "int8", bound=100), integers(W, "int8", bound=100)
    ours, theirs = (
        with_arguments(each.conv_general_dilated, {"preferred_element_type": jnp.int32})(x, w)
        for each in (jaxgemm, lax)
    )
    np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    ("w_shape", "w_type", "arguments"),
    [
        (W, "float16", {}),
        ((3, 2, 5, 6), "bfloat16", {}),
        ((3, 4, 6), "bfloat16", {}),
        (W, "bfloat16", {"lhs_dilation": (2, 2)}),
        (W, "bfloat16", {"padding": "FULL"}),
        (W, "bfloat16", {"padding": (1, 1)}),
        (W, "bfloat16", {"padding": ((-4, -4), (0, 0))}),
        (W, "bfloat16", {"window_strides": (1,), "padding": ((0, 0), (0, 0))}),
        (W, "bfloat16", {"dimension_numbers": ("NHWC", "HWII", "NHWC")}),
        (W, "bfloat16", {"feature_group_count": 3}),
        (W, "bfloat16", {"preferred_element_type": jnp.int32}),
    ],
)
def test_the_errors_are_jaxs(w_shape, w_type, arguments):
    x, w = integers(X, "bfloat16"), integers(w_shape, w_type)
    with pytest.raises((TypeError, ValueError, RuntimeError)) as theirs:
        with_arguments(lax.conv_general_dilated, arguments)(x, w)
    with pytest.raises(theirs.type) as ours:
        with_arguments(jaxgemm.conv_general_dilated, arguments)(x, w)
    assert str(ours.value) == str(theirs.value)


def test_forgetting_the_layout_is_explained():
    x, w = integers(X, "bfloat16"), integers(W, "bfloat16")
    with pytest.raises(ValueError, match=r"lhs is bfloat16\[.*read as NCHW"):
        jaxgemm.conv_general_dilated(x, w, (1, 1), "SAME")

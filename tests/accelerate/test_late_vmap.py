"""A `vmap` outside a `jit` reaches products that `accelerate` has chosen at their unbatched size.

Each is weighed again. One that then goes to XLA must cost what the written program does.
"""

import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support.accelerated import array, assert_as_accurate_as_plain
from support.programs import cuda_ops, cuda_text, spec

from jaxgemm import accelerate, explain
from jaxgemm._route.route import Verdict

pytestmark = pytest.mark.by_gain

F16 = "float16"
CODES = spec((4096, 14336), "int8")


def late(fn, axes):
    return jax.vmap(jax.jit(accelerate(fn)), axes)


def batch_of(args, axes, count):
    pairs = zip(args, axes, strict=True)
    return [x if axis is None else spec((count, *x.shape), x.dtype) for x, axis in pairs]


def affine(x, w, bias):
    return jax.nn.relu(x @ w.T * 0.3 + bias)


def gelu(x, w, bias):
    return jax.nn.gelu(x @ w + bias)


def swiglu(x, gate, up):
    return jax.nn.silu(x @ gate) * (x @ up)


def cast(x, codes):
    return x @ codes.astype(x.dtype)


def scaled(x, codes, scale):
    return x @ (codes.astype(x.dtype) * scale)


def few_rows(dtype):
    return spec((26, 9560), dtype), spec((2432, 9560), dtype), spec((2432,), dtype)


def layer(dtype):
    return spec((8192, 768), dtype), spec((768, 3072), dtype), spec((3072,), dtype)


# Each gains alone, and not in this batch.
GIVEN_BACK = {
    "more rows": (affine, few_rows("bfloat16"), (0, None, None), 512),
    "more rows in f16": (affine, few_rows(F16), (0, None, None), 512),
    "only the bias": (gelu, layer("bfloat16"), (None, None, 0), 4),
    "only the bias in f16": (gelu, layer(F16), (None, None, 0), 4),
    "cast codes": (cast, (spec((64, 4096)), CODES), (0, None), 256),
    "scaled codes": (scaled, (spec((8, 4096)), CODES, spec((14336,))), (0, None, None), 2048),
    "a scale each": (scaled, (spec((8, 4096)), CODES, spec((14336,))), (0, None, 0), 16),
}
Q, KV = spec((8, 512, 32, 128)), spec((8, 64, 8, 128))


def dot_types(fn, *args):
    return re.findall(r"stablehlo\.dot_general.*-> tensor<[\dx]+(\w+)>", cuda_text(fn, *args))


@pytest.mark.parametrize("case", GIVEN_BACK)
def test_what_no_longer_gains_runs_on_xla_in_the_programs_types(for_h100, case):
    fn, args, axes, count = GIVEN_BACK[case]
    assert explain(accelerate(fn), *args).taken == 1
    batch = batch_of(args, axes, count)
    (entry,) = explain(late(fn, axes), *batch)
    assert entry.kernel == "xla" and "not predicted to gain" in entry.reason
    assert dot_types(late(fn, axes), *batch) == dot_types(jax.vmap(fn, axes), *batch)
    if fn is not gelu:  # which takes a pass in any type
        assert "xf32>" not in cuda_text(late(fn, axes), *batch)


def test_a_gate_that_is_mapped_apart_has_no_wider_sums_than_the_program(for_h100):
    args, axes = (spec((8192, 1024)), *[spec((1024, 2048))] * 2), (None, 0, None)
    assert explain(accelerate(swiglu), *args).taken == 1
    entries = explain(late(swiglu, axes), *batch_of(args, axes, 4))
    assert [x.dtypes[-1] for x in entries] == [jnp.bfloat16] * 2


def test_tied_products_are_weighed_again_unless_the_batch_only_repeats_them(for_h100):
    def taken(axes):
        fn = late(jax.nn.dot_product_attention, axes)
        return explain(fn, *batch_of((Q, KV, KV), axes, 16)).taken

    assert explain(accelerate(jax.nn.dot_product_attention), Q, KV, KV).taken == 2
    assert taken((0, 0, 0)) == 2
    assert taken((0, None, None)) == 0


def test_what_was_left_stays_as_it_was_written(for_h100):
    args = spec((10**6, 3, 3)), spec((10**6, 3, 3))
    ours, plain = late(jnp.matmul, 0), jax.vmap(jax.jit(jnp.matmul))
    assert cuda_ops(ours, *args) == cuda_ops(plain, *args)


def widened(x, w, bias):
    total = lax.dot(x, w.T).astype("float32") * 0.3 + bias.astype("float32")
    return total.astype(x.dtype)


@pytest.mark.parametrize("axes", [(0, None, None), (None, None, 0)])
@pytest.mark.parametrize("fn", [affine, widened, lambda x, w, c: (x @ w + c) / 3, scaled])
def test_what_goes_back_to_xla_is_as_accurate(on_kernels, launched, monkeypatch, fn, axes):
    monkeypatch.setattr("jaxgemm._accelerate.taking._verdict", lambda *_: Verdict(None))
    x, w, vector = (array(*shape).astype(F16) for shape in ((4, 24, 32), (32, 32), (4, 32)))
    w = (20 * w).astype("int8") if fn is scaled else w
    args = x if axes[0] == 0 else x[0], w, vector if axes[2] == 0 else vector[0]
    assert_as_accurate_as_plain(late(fn, axes), jax.vmap(fn, axes), *args)
    assert not launched.names

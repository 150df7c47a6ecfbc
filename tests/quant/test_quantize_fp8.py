"""`quantize` to fp8: when the kernel runs, and that it composes and rounds as XLA's ops do."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from support import normal
from support.fp8_reference import (
    E4M3,
    E5M2,
    TARGET,
    assert_equals_reference,
    awkward_values,
    reference,
)
from support.meshes import MESH_TYPES, cpu_mesh, put
from support.programs import collectives, cuda_ops, spec

import jaxgemm
from jaxgemm import quantize
from jaxgemm._base.options import cpu_test_handlers, current_options
from jaxgemm._quant.fp8_rounding import round_to_fp8
from jaxgemm._quant.rounding import round_on_xla


@pytest.fixture(autouse=True)
def on_cpu(on_xla):
    """The GPU has its own tests, and XLA's division there is not correctly rounded."""


@pytest.fixture
def on_handler(native, for_h100):
    with cpu_test_handlers():
        yield


def to_fp8(block, code_type=E4M3):
    return functools.partial(quantize, dtype=code_type, block=block)


def calls_handler(fn, *args):
    return TARGET in jax.jit(fn).lower(*args).as_text()


@pytest.mark.parametrize(
    ("block", "dtype", "code_type"),
    [
        ((1, 128), "bfloat16", E4M3),
        ((1, None), "float16", E5M2),
        ((128, 1), "float32", E4M3),
        ((128, 128), "bfloat16", E5M2),
    ],
)
def test_the_handler_and_xla_round_as_the_reference_does(request, block, dtype, code_type):
    x, fn = awkward_values((2, 130, 304), dtype), to_fp8(block, code_type)
    assert not calls_handler(fn, x)
    q, (codes, scale) = fn(x), reference(x, code_type, block)
    np.testing.assert_array_equal(q.scale, scale)
    # XLA multiplies by a reciprocal, which can take the other code next to a tie.
    steps = np.asarray(q.qvalue).view(np.uint8).astype(int) - codes.view(np.uint8)
    assert np.abs(steps).max() <= 1 and np.count_nonzero(steps) < 1e-4 * x.size
    request.getfixturevalue("on_handler")
    assert calls_handler(fn, x)
    assert_equals_reference(fn(x), x, block)


@pytest.mark.parametrize(
    ("shape", "block", "dtype", "device", "calls"),
    [
        ((3, 64, 256), (1, 128), "bfloat16", "H200", 1),
        ((2, 32768), (1, None), "float32", "H100", 1),
        ((2, 32784), (1, None), "float32", "H100", 0),
        ((64, 272), (1, 48), "bfloat16", "H100", 1),
        ((64, 264), (1, 128), "bfloat16", "H100", 0),
        ((64, 320), (1, 40), "bfloat16", "H100", 0),
        ((64, 259), (128, 128), "bfloat16", "H100", 1),
        ((64, 256), (1, 128), "bfloat16", "A100", 0),
        ((64, 256), (1, 128), "bfloat16", "B200", 0),
        ((64, 256), (1, 128), "float64", "H100", 0),
        ((64, 256), (1, 16), "bfloat16", "H100", 0),
        ((64, 256), (None, 1), "bfloat16", "H100", 0),
        ((64, 256), (None, None), "bfloat16", "H100", 0),
        ((256, 8), (128, 1), "bfloat16", "H100", 0),
        ((0, 256), (1, 128), "bfloat16", "H100", 0),
        ((), (), "bfloat16", "H100", 0),
    ],
)
def test_what_lowers_to_the_kernel(native, shape, block, dtype, device, calls):
    with jaxgemm.options(device=device), jax.enable_x64(dtype == "float64"):
        assert cuda_ops(to_fp8(block), spec(shape, dtype))[TARGET] == calls


def test_vmap_and_scan_equal_a_leading_axis(on_handler):
    x, fn = awkward_values((3, 40, 136), "bfloat16"), to_fp8((128, 1))
    mapped = jax.vmap(fn, in_axes=2)
    scanned = functools.partial(jax.lax.map, fn)
    for each, argument in ((mapped, np.moveaxis(x, 0, 2)), (scanned, x)):
        assert calls_handler(each, argument)
        assert_equals_reference(each(argument), x, (128, 1))


def test_the_straight_through_estimator_has_a_second_derivative(on_handler):
    def loss(x):
        rounded = x + jax.lax.stop_gradient(to_fp8((128,))(x).dequantize() - x)
        return jnp.sum(rounded**2)

    np.testing.assert_array_equal(jax.hessian(loss)(normal((32,), "float32")), 2 * np.eye(32))


@pytest.mark.parametrize(
    ("mesh_type", "entries", "block", "on_kernel"),
    [
        ("explicit", ("y", "x"), (1, 128), True),
        ("explicit", (None, "x"), (128, 128), True),
        ("explicit", (), (128, 1), True),
        ("explicit", ("x", "y"), (1, 128), False),  # the shards cut blocks
        ("explicit", (None, "x"), (1, None), False),
        ("auto", ("y", "x"), (1, 128), False),
        ("mixed", ("y", "x"), (1, 128), False),
    ],
)
def test_sharding_adds_no_collective(on_handler, mesh_type, entries, block, on_kernel):
    x = put(cpu_mesh(MESH_TYPES[mesh_type]), awkward_values((160, 256), "bfloat16"), *entries)
    ours = jax.jit(to_fp8(block)).lower(x).compile()
    plain = jax.jit(lambda x: round_on_xla(x, jnp.dtype(E4M3), block)).lower(x).compile()
    assert (TARGET in ours.as_text()) == on_kernel
    assert collectives(ours) == collectives(plain)
    q = ours(x)
    for leaf, sharding in zip((q.qvalue, q.scale), plain.output_shardings, strict=True):
        assert leaf.sharding.is_equivalent_to(sharding, 2)
    assert_equals_reference(q, x, block)


@pytest.mark.parametrize(
    ("mesh_type", "manual", "on_kernel"),
    [("auto", {"x", "y"}, True), ("explicit", {"x"}, True), ("auto", {"x"}, False)],
)
def test_shard_map(on_handler, mesh_type, manual, on_kernel):
    mesh = cpu_mesh(MESH_TYPES[mesh_type])
    x = put(mesh, awkward_values((8, 512), "bfloat16"), "x", "y")
    specs = P("x", "y" if "y" in manual else None)
    with jax.set_mesh(mesh):
        fn = jax.shard_map(to_fp8((1, 128)), in_specs=specs, out_specs=specs, axis_names=manual)
        compiled = jax.jit(fn).lower(x).compile()
        assert (TARGET in compiled.as_text()) == on_kernel
        assert_equals_reference(compiled(x), x, (1, 128))


def test_an_export_with_a_symbolic_size_runs_at_any_size(on_handler):
    def leaves(x):
        return round_to_fp8(x, jnp.dtype(E4M3), (1, 128), current_options())

    checks = [jax.export.DisabledSafetyCheck.custom_call(TARGET)]
    export = jax.export.export(jax.jit(leaves), platforms=["cpu", "tpu"], disabled_checks=checks)
    exported = export(spec(jax.export.symbolic_shape("rows, 208")))
    assert exported.mlir_module().count(f"custom_call @{TARGET}") == 1
    for rows in (1, 7):
        x = normal((rows, 208), "bfloat16")
        assert_equals_reference(jaxgemm.QuantizedArray(*exported.call(x), block=(128,)), x, (128,))

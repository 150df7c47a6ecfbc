"""Convolutions over eight CPU devices."""

import contextlib
import functools

import jax
import pytest
from jax import P
from support import assert_all_exact, assert_exact, integers
from support.meshes import MESH_TYPES, cpu_mesh, put, typed
from support.programs import communication

import jaxgemm
from tools.fuzz.oracles.conv import Case

CASE = Case((8, 8, 4, 4), features=4, strides=(2, 1), padding=((0, 1), (1, 1)))
BATCH = P(("x", "y"))
training = functools.partial(CASE.vjp, jaxgemm.conv_general_dilated)
convolve = functools.partial(CASE.call, jaxgemm.conv_general_dilated)


def placed(mesh, arrays, specs):
    return [put(mesh, array, *spec) for array, spec in zip(arrays, specs, strict=True)]


@pytest.mark.parametrize("kind", [*MESH_TYPES, "unset"])
def test_a_split_batch_stays_in_place(path, launched, kind):
    mesh, operands = cpu_mesh(MESH_TYPES.get(kind, MESH_TYPES["auto"])), CASE.operands()
    arguments = placed(mesh, operands, (BATCH, P(), BATCH))
    with contextlib.nullcontext() if kind == "unset" else jax.set_mesh(mesh):
        compiled = jax.jit(training).lower(*arguments).compile()
        results = compiled(*arguments)
    assert_all_exact(results, CASE.value_and_gradients(*operands))
    assert communication(compiled) == {"all-reduce": 1}  # of the filter's gradient
    assert [x.addressable_shards[0].data.shape[0] for x in results[:2]] == [1, 1]
    assert len(launched.names) == (16 if path == "kernels" else 0)


@pytest.mark.parametrize("kind", MESH_TYPES)
@pytest.mark.parametrize(
    "specs",
    [
        (P("x", "y"), P(), P("x", "y")),
        (P("x", None, None, "y"), P(None, None, "y"), P("x")),
        (P("x"), P(None, None, None, "y"), P(None, "x", None, "y")),
        (P("y", None, "x"), P(None, None, None, "x"), P(None, None, "y")),
    ],
)
def test_any_other_split_is_right(on_kernels, kind, specs):
    mesh, operands = cpu_mesh(MESH_TYPES[kind]), CASE.operands()
    with jax.set_mesh(mesh):
        program = jax.jit(functools.partial(training, out_sharding=typed(mesh, specs[2])))
        results = program(*placed(mesh, operands, specs))
    assert_all_exact(results, CASE.value_and_gradients(*operands))


def test_a_split_image_is_left_to_xla():
    mesh = cpu_mesh(MESH_TYPES["explicit"])
    with jax.set_mesh(mesh):
        x, w = placed(mesh, CASE.operands()[:2], (P(None, "x"), P()))
        (entry,) = jaxgemm.explain(convolve, x, w, device="H100")
    assert entry.kernel == "xla" and "split along H or W" in entry.reason


@pytest.mark.parametrize("axes", [("x", "y"), ("x",)])
def test_inside_shard_map(path, axes):
    mesh, operands = cpu_mesh(MESH_TYPES["auto"]), CASE.operands()
    specs = {"in_specs": (P(axes), P(), P(axes)), "out_specs": (P(axes), P(axes), P())}
    operands = [x.astype("float16") for x in operands]  # the sum over devices is exact in it
    with jax.set_mesh(mesh):
        program = jax.jit(jax.shard_map(training, axis_names=set(axes), **specs))
        results = program(*placed(mesh, operands, (BATCH, P(), BATCH)))
    assert_all_exact(results, CASE.value_and_gradients(*operands))


def test_conv_dgrad_keeps_the_split_of_the_batch(path):
    mesh, (_, w, dy) = cpu_mesh(MESH_TYPES["explicit"]), CASE.operands()
    with jax.set_mesh(mesh):
        dx = jaxgemm.conv_dgrad(*placed(mesh, (dy, w), (BATCH, P())), **CASE.dgrad_arguments)
    assert dx.sharding.spec == P(("x", "y"), None, None, None)
    assert_exact(dx, CASE.data_gradient(dy, w))


@pytest.mark.parametrize("spec", [P("x"), P(None, "y"), P("x", "y")])
def test_vmap_over_split_axes(on_kernels, spec):
    mesh, w = cpu_mesh(MESH_TYPES["explicit"]), CASE.operands()[1]
    images = integers((2, *CASE.input_shape), "bfloat16")
    with jax.set_mesh(mesh):
        arguments = placed(mesh, (images, w), (spec, P()))
        compiled = jax.jit(jax.vmap(convolve, (0, None))).lower(*arguments).compile()
        y = compiled(*arguments)
    assert y.sharding.is_equivalent_to(arguments[0].sharding, 5)
    assert spec == P("x", "y") or not communication(compiled)
    assert_exact(y, [CASE.forward(x, w) for x in images])

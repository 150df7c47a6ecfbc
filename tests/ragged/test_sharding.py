"""Ragged products on eight CPU devices: under `shard_map`, and on Auto and Explicit axes."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from jax import P, lax
from jax.sharding import NamedSharding
from support import assert_all_exact, assert_exact, integers
from support.exact_weights import weights
from support.meshes import AUTO, EXPLICIT, MESH_TYPES, cpu_mesh, put, specs, typed
from support.programs import communication
from support.ragged_calls import ragged_vjp, weight_gradient

import jaxgemm
from tools.fuzz.oracles.ragged import rows_product, value_and_gradients

G, M, K, N = 8, 32, 16, 24
SIZES = np.array([3, 0, 9, 1, -2, 6, 7, 4], np.int32)
LHS, RHS, COTANGENT = (np.asarray(integers(x, "float32")) for x in [(M, K), (G, K, N), (M, N)])
EXPECTED = value_and_gradients(LHS, RHS, SIZES, COTANGENT)


def with_gradients(product, lhs, rhs, cotangent):
    result, backward = jax.vjp(product, lhs, rhs)
    return result, *backward(cotangent)


@pytest.mark.parametrize("check_vma", [True, False])
def test_expert_parallelism_under_shard_map(path, check_vma):
    mesh = cpu_mesh([AUTO], experts=8)

    @jax.shard_map(mesh=mesh, in_specs=(P(), P("experts")), out_specs=P(), check_vma=check_vma)
    def layer(lhs, rhs):
        offset = lax.axis_index("experts") * len(rhs)
        return lax.psum(jaxgemm.ragged_dot(lhs, rhs, SIZES, group_offset=offset), "experts")

    assert_all_exact(jax.jit(lambda *xs: with_gradients(layer, *xs))(LHS, RHS, COTANGENT), EXPECTED)


def test_an_offset_that_alone_varies_makes_the_result_vary(on_kernels):
    @jax.shard_map(mesh=cpu_mesh([EXPLICIT], x=2), in_specs=P(), out_specs=P("x"))
    def by_offset(lhs, rhs):
        return jaxgemm.ragged_dot(lhs, rhs, SIZES, group_offset=lax.axis_index("x"))

    expected = np.concatenate([rows_product(LHS, RHS[:3], SIZES, offset) for offset in (0, 1)])
    assert_exact(jax.jit(by_offset)(LHS, RHS[:3]), expected)


@pytest.mark.parametrize("inner", [P("y"), P(None, "y")], ids=str)
def test_auto_axes_inside_a_partly_manual_shard_map(on_kernels, inner):
    mesh = cpu_mesh(MESH_TYPES["auto"])

    @jax.shard_map(mesh=mesh, in_specs=(P(), P("x")), out_specs=P(), axis_names={"x"})
    def layer(lhs, rhs):
        lhs, rhs = (lax.with_sharding_constraint(x, inner) for x in (lhs, rhs))
        offset = lax.axis_index("x") * len(rhs)
        return lax.psum(jaxgemm.ragged_dot(lhs, rhs, SIZES, group_offset=offset), "x")

    assert_all_exact(jax.jit(lambda *xs: with_gradients(layer, *xs))(LHS, RHS, COTANGENT), EXPECTED)


@pytest.mark.parametrize("types", MESH_TYPES)
@settings(max_examples=6)
@given(lhs=specs(2), rhs=specs(3), sizes=specs(1), result=specs(2))
def test_any_sharding_is_right(on_kernels, types, lhs, rhs, sizes, result):
    mesh = cpu_mesh(MESH_TYPES[types])

    @jax.jit
    def ours(lhs, rhs, sizes, cotangent):
        def product(*xs):
            return jaxgemm.ragged_dot(*xs, sizes, group_offset=-1, out_sharding=typed(mesh, result))

        return with_gradients(product, lhs, rhs, cotangent)

    arrays = zip((LHS, RHS, SIZES, COTANGENT), (lhs, rhs, sizes, result), strict=True)
    with jax.set_mesh(mesh):
        results = ours(*(put(mesh, array, *spec) for array, spec in arrays))
    assert_all_exact(results, value_and_gradients(LHS, RHS, SIZES, COTANGENT, -1))
    if types == "explicit":
        assert results[0].sharding.is_equivalent_to(NamedSharding(mesh, result), 2)


@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=["auto", "explicit"])
@pytest.mark.parametrize(
    ("lhs", "rhs", "result", "sums"),
    [
        (P(), P(None, None, "x"), P(None, "x"), 1),
        (P(None, "x"), P(None, "x"), P(), 1),
        (P(), P("x"), P(), 2),
        (P("x"), P(), P("x"), 1),
    ],
    ids=["N", "K", "groups", "rows"],
)
def test_one_split_axis_stays_in_place(on_kernels, axis_type, lhs, rhs, result, sums):
    mesh = cpu_mesh([axis_type], x=4)
    arrays = zip((LHS, RHS, SIZES, COTANGENT), (lhs, rhs, P(), result), strict=True)
    arguments = [put(mesh, array, *spec) for array, spec in arrays]
    wanted = tuple(NamedSharding(mesh, spec) for spec in (result, lhs, rhs))
    with jax.set_mesh(mesh):
        compiled = jax.jit(ragged_vjp, out_shardings=wanted).lower(*arguments).compile()
        assert_all_exact(compiled(*arguments), EXPECTED)
    assert communication(compiled) == {"all-reduce": sums}


@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=["auto", "explicit"])
def test_a_split_batch_needs_no_communication(on_kernels, axis_type):
    mesh = cpu_mesh([axis_type], x=2)
    batch = [np.stack([x, x[::-1]]) for x in (LHS, RHS, SIZES, COTANGENT)]
    arguments = [put(mesh, x, "x") for x in batch]
    with jax.set_mesh(mesh):
        compiled = jax.jit(jax.vmap(ragged_vjp)).lower(*arguments).compile()
        results = tuple(np.asarray(x)[1] for x in compiled(*arguments))
    assert_all_exact(results, value_and_gradients(*(x[1] for x in batch)))
    assert not communication(compiled)


def test_uneven_shards(path):
    mesh, (lhs, rhs, sizes) = cpu_mesh([AUTO], x=4), (LHS[:30, :15], RHS[:7, :15], SIZES[:7])
    for lhs_spec, rhs_spec in [(P("x"), P()), (P(), P("x")), (P(None, "x"), P(None, "x"))]:
        shardings = tuple(NamedSharding(mesh, x) for x in (lhs_spec, rhs_spec))

        def product(*xs, shardings=shardings):
            return jaxgemm.ragged_dot(*lax.with_sharding_constraint(xs, shardings), sizes)

        assert_exact(jax.jit(product)(lhs, rhs), rows_product(lhs, rhs, sizes))


@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=["auto", "explicit"])
@pytest.mark.parametrize("split", [P("x"), P(None, None, "x")], ids=["groups", "N"])
def test_quantized_experts_stay_in_place(on_kernels, axis_type, split):
    mesh, lhs = cpu_mesh([axis_type], x=4), integers((M, 64), "bfloat16")
    rhs, values = weights((G, 64, 32))
    arguments = put(mesh, lhs), rhs.shard(NamedSharding(mesh, split)), SIZES
    compiled = jax.jit(jaxgemm.ragged_dot).lower(*arguments).compile()
    assert_exact(compiled(*arguments), rows_product(lhs, values, SIZES))
    assert "all-gather" not in communication(compiled)


def test_auto_axes_with_the_groups_before_a_contracted_axis_or_packed(on_kernels):
    mesh = cpu_mesh([AUTO], x=2)
    lhs = put(mesh, LHS, "x")
    _, backward = jax.vjp(lambda x: weight_gradient(x, put(mesh, COTANGENT), SIZES), lhs)
    assert_exact(backward(RHS)[0], EXPECTED[1])
    rhs, values = weights((G, K, N), "int4", (None, 1, 1))
    assert_exact(jaxgemm.ragged_dot(lhs, rhs, SIZES), rows_product(LHS, values, SIZES))


@pytest.mark.parametrize("devices", [4, 1])
def test_the_gradient_of_reduced_weights_is_unreduced(on_kernels, devices):
    mesh = cpu_mesh([EXPLICIT], x=devices)

    @jax.jit
    def gradient(lhs, rhs, cotangent):
        reduced = jax.reshard(rhs, P(reduced={"x"}))
        _, backward = jax.vjp(lambda rhs: jaxgemm.ragged_dot(lhs, rhs, SIZES), reduced)
        (partial,) = backward(cotangent)
        assert jax.typeof(partial).sharding.spec.unreduced == {"x"}
        return jax.reshard(partial, P())

    with jax.set_mesh(mesh):
        result = gradient(put(mesh, LHS, "x"), put(mesh, RHS), put(mesh, COTANGENT, "x"))
    assert_exact(result, EXPECTED[2])


def test_out_sharding_needs_no_mesh_to_be_set_and_may_be_unreduced(on_kernels):
    mesh = cpu_mesh([EXPLICIT], x=4)
    arguments, by_rows = (put(mesh, LHS), put(mesh, RHS, "x"), SIZES), NamedSharding(mesh, P("x"))
    assert jaxgemm.ragged_dot(*arguments, out_sharding=by_rows).sharding.is_equivalent_to(
        by_rows, 2
    )

    @jax.jit
    def summed_later(*xs):
        return jax.reshard(jaxgemm.ragged_dot(*xs, out_sharding=P(unreduced={"x"})), P())

    with jax.set_mesh(mesh):
        assert_exact(summed_later(*arguments), EXPECTED[0])
        with pytest.raises(ValueError, match=r"sums over the mesh axes \(\)"):
            summed_later(LHS, RHS, SIZES)


def summed_later_over_y(lhs, rhs, sizes=SIZES):
    return jax.reshard(jaxgemm.ragged_dot(lhs, rhs, sizes, out_sharding=P(unreduced={"y"})), P())


def test_vmap_of_an_unreduced_result(on_kernels):
    sizes = np.stack([SIZES, SIZES[::-1]])
    mapped = jax.jit(jax.vmap(summed_later_over_y, (None, None, 0)))
    with jax.set_mesh(mesh := cpu_mesh(MESH_TYPES["explicit"])):
        result = mapped(put(mesh, LHS), put(mesh, RHS, "y"), put(mesh, sizes))
    assert_exact(result, np.stack([rows_product(LHS, RHS, each) for each in sizes]))


@pytest.mark.skipif(jax.__version_info__ < (0, 12, 2), reason="this jax cannot compile it")
def test_an_unreduced_result_inside_a_partly_manual_shard_map(on_kernels):
    @jax.shard_map(in_specs=(P(None, "x"), P(None, "x")), out_specs=P(), axis_names={"x"})
    def layer(lhs, rhs):
        return lax.psum(summed_later_over_y(lhs, rhs), "x")

    with jax.set_mesh(mesh := cpu_mesh(MESH_TYPES["explicit"])):
        arguments = put(mesh, LHS, None, "x"), put(mesh, RHS, "y", "x"), put(mesh, COTANGENT)
        assert_all_exact(jax.jit(lambda *xs: with_gradients(layer, *xs))(*arguments), EXPECTED)


def test_explain_shows_the_shard_and_the_sum(native):
    mesh = cpu_mesh([EXPLICIT], x=4)
    arguments = put(mesh, LHS), put(mesh, RHS, "x"), SIZES
    (entry,) = jaxgemm.explain(jaxgemm.ragged_dot, *arguments, device="H100")
    assert entry.product == "f32[32,16] x f32[2,16,24] -> f32[32,24]"
    assert "the groups are split over 'x'" in entry.reason

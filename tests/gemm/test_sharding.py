"""Products on a mesh of CPU devices: the right values, and the collectives of `lax.dot_general`."""

import contextlib
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from jax import P, lax
from jax.sharding import AbstractMesh, NamedSharding
from support import assert_all_exact, assert_exact, f64, in_float64, integers
from support.meshes import AUTO, EXPLICIT, MESH_TYPES, cpu_mesh, put, specs, typed
from support.programs import collectives, communication, cuda_ops, cuda_text, spec

import jaxgemm
from jaxgemm import gemm

MATMUL = (((1,), (0,)), ((), ()))


@pytest.fixture(params=MESH_TYPES)
def mesh(request):
    mesh = cpu_mesh(MESH_TYPES[request.param])
    with jax.set_mesh(mesh):
        yield mesh


def ones(shape, value=1):
    return np.full(shape, value, jnp.bfloat16)


def compile_both(make, *args, **jit_options):
    """`make(dot_general)` compiled with ours, checked to communicate as it does with JAX's."""
    ours, theirs = (
        jax.jit(make(dot), **jit_options).lower(*args).compile()
        for dot in (jaxgemm.dot_general, lax.dot_general)
    )
    assert "jaxgemm_gemm" in ours.as_text()
    assert communication(ours) == communication(theirs)
    return ours


def matmul_by(dot):
    return lambda a, b: dot(a, b, MATMUL)


LAYOUTS = {
    "rows and columns": (P("x"), P(None, "y"), P("x", "y"), {}),
    "sliced result": (P(), P(), P("x", "y"), {}),
    "split K": (P("x", "y"), P("y"), P("x"), {"all-reduce": 1}),
    "split K, split result": (P(None, "y"), P("y"), P("y"), {"reduce-scatter": 1}),
    "split K of one operand": (P(), P("y"), P(), {"all-gather": 1}),
    "gathered weight": (P(("x", "y")), P(("x", "y")), P(("x", "y")), {"all-gather": 1}),
    "two-dimensional": (P("x", "y"), P("x", "y"), P("x", "y"), {"all-gather": 2}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_collectives_are_those_of_lax(on_kernels, launched, mesh, layout):
    a_spec, b_spec, result_spec, expected = LAYOUTS[layout]
    a, b = integers((32, 64), "bfloat16"), integers((64, 48), "bfloat16")
    arguments = put(mesh, a, *a_spec), put(mesh, b, *b_spec)
    compiled = compile_both(
        lambda dot: lambda a, b: dot(a, b, MATMUL, out_sharding=typed(mesh, result_spec)),
        *arguments,
        out_shardings=NamedSharding(mesh, result_spec),
    )
    assert collectives(compiled) == expected
    result = compiled(*arguments)
    assert_exact(result, f64(a) @ f64(b))
    assert len(launched.names) == mesh.size


def test_every_layout_on_one_mesh_axis_has_the_collectives_of_lax(on_kernels):
    mesh = cpu_mesh([AUTO], x=8)
    shardings = [NamedSharding(mesh, entries) for entries in (P(), P("x"), P(None, "x"))]
    for a, b, result in itertools.product(shardings, repeat=3):
        operands = spec((64, 512)).update(sharding=a), spec((512, 32)).update(sharding=b)
        compile_both(matmul_by, *operands, out_shardings=result)


@settings(max_examples=6)
@given(a_spec=specs(3), b_spec=specs(3), c_spec=specs(2), result_spec=specs(3))
def test_any_sharding_gives_the_right_value_and_gradients(
    on_kernels, mesh, a_spec, b_spec, c_spec, result_spec
):
    arguments = (
        put(mesh, integers((8, 16, 24), "bfloat16"), *a_spec),
        put(mesh, integers((8, 8, 24), "bfloat16"), *b_spec),
        put(mesh, integers((16, 8), "float32"), *c_spec),
        put(mesh, np.float32(2)),
    )
    cotangent = put(mesh, integers((8, 16, 8), "bfloat16"), *result_spec)

    def ours(a, b, c, scale):
        sharding = typed(mesh, result_spec)
        return gemm(a, b, c, alpha=scale, beta=-scale, transpose_b=True, out_sharding=sharding)

    def value_and_pullback(fn):
        def apply(arguments, cotangent):
            value, pullback = jax.vjp(fn, *arguments)
            return value, pullback(cotangent)

        return apply

    results = jax.jit(value_and_pullback(ours))(arguments, cotangent)
    with jax.set_mesh(None):
        formula = value_and_pullback(lambda a, b, c, scale: scale * (a @ b.mT - c))
        assert_all_exact(results, in_float64(formula, arguments, cotangent))


@pytest.mark.parametrize("result_spec", [P(), P("y")])
def test_a_split_k_is_summed_in_f32_and_the_epilogue_applied_once(path, mesh, result_spec):
    a = ones((8, 1024))
    a[:, 0], a[:, 768:] = 2, -1  # the first device's sum is 257, which bf16 cannot hold
    operands = put(mesh, a, None, "y"), put(mesh, ones((1024, 8)), "y"), put(mesh, ones((8,), -256))
    fn = functools.partial(gemm, beta=2, out_sharding=typed(mesh, result_spec))
    assert_exact(jax.jit(fn, out_shardings=NamedSharding(mesh, result_spec))(*operands), 1)


def test_a_split_k_without_an_epilogue_is_rounded_once(path, mesh):
    a = ones((8, 1024), 0)
    a[:, :256], a[:, 0], a[:, 768:] = 1, 2, -1
    operands = put(mesh, a, None, "y"), put(mesh, ones((1024, 8)), "y")
    assert_exact(gemm(*operands, out_sharding=typed(mesh, P())), 1)


@pytest.mark.parametrize(
    ("a_spec", "b_spec", "result_spec"),
    [
        (P(None, "y"), P("y"), P()),
        (P(None, ("x", "y")), P(("x", "y")), P()),
        (P("x", "y"), P("y"), P("x", "y")),
        (P("y"), P(None, "x"), P("y", "x")),
    ],
)
def test_uneven_shards(on_kernels, a_spec, b_spec, result_spec):
    def make(dot):
        def fn(a, b):
            # The logarithm turns XLA's zero padding into infinities.
            a = jnp.log2(lax.with_sharding_constraint(a, a_spec)).round()
            b = jnp.log2(lax.with_sharding_constraint(b, b_spec)).round()
            return lax.with_sharding_constraint(dot(a, b, MATMUL), result_spec)

        return fn

    a, b = f64(integers((7, 13), "int32")), f64(integers((13, 9), "int32"))
    with jax.set_mesh(mesh := cpu_mesh(MESH_TYPES["auto"])):
        arguments = [put(mesh, (2**x).astype(jnp.bfloat16)) for x in (a, b)]
        assert_exact(compile_both(make, *arguments)(*arguments), a @ b)


@pytest.mark.parametrize("sizes", [{"x": 2, "y": 3}, {"x": 3, "y": 2}], ids=str)
def test_a_mesh_whose_size_is_no_power_of_two(on_kernels, sizes):
    mesh = cpu_mesh(MESH_TYPES["auto"], **sizes)
    a, b = integers((12, 24), "bfloat16"), integers((24, 8), "bfloat16")
    arguments = put(mesh, a, "x", "y"), put(mesh, b, "y")
    compiled = compile_both(matmul_by, *arguments)
    assert_exact(compiled(*arguments), f64(a) @ f64(b))


def test_a_split_by_part_of_a_mesh_axis(on_kernels):
    mesh = cpu_mesh([AUTO], x=8)
    v, b = integers((64,), "bfloat16"), integers((32, 8), "bfloat16")
    arguments = put(mesh, v, "x"), put(mesh, b)
    compiled = compile_both(lambda dot: lambda v, b: dot(v.reshape(2, 32), b, MATMUL), *arguments)
    assert_exact(compiled(*arguments), f64(v).reshape(2, 32) @ f64(b))


@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_sharded_arguments_need_no_mesh_context(path, kind):
    mesh = cpu_mesh(MESH_TYPES[kind])
    a, b = integers((32, 16), "bfloat16"), integers((16, 32), "bfloat16")
    result = gemm(put(mesh, a, "x"), put(mesh, b, None, "y"), np.float32(1))
    assert result.sharding.is_equivalent_to(NamedSharding(mesh, P("x", "y")), 2)
    assert_exact(result, f64(a) @ f64(b) + 1)


def test_shardings_that_only_jit_knows(on_kernels):
    mesh = cpu_mesh(MESH_TYPES["auto"])
    a, b = np.asarray(integers((32, 16), "bfloat16")), np.asarray(integers((16, 32), "bfloat16"))
    shardings = NamedSharding(mesh, P("x", "y")), NamedSharding(mesh, P("y"))
    compiled = compile_both(matmul_by, a, b, in_shardings=shardings)
    assert_exact(compiled(a, b), f64(a) @ f64(b))


@pytest.mark.skipif(jax.__version_info__ >= (0, 12, 2), reason="this jax always uses Shardy")
def test_the_older_gspmd_partitioner(on_kernels):
    mesh = cpu_mesh(MESH_TYPES["auto"])
    a, b = integers((32, 16), "bfloat16"), integers((16, 32), "bfloat16")
    arguments = put(mesh, a, "x", "y"), put(mesh, b, "y")
    jax.config.update("jax_use_shardy_partitioner", False)
    try:
        compiled = compile_both(matmul_by, *arguments)
    finally:
        jax.config.update("jax_use_shardy_partitioner", True)
    assert_exact(compiled(*arguments), f64(a) @ f64(b))


def test_a_forced_kernel_that_cannot_run_on_a_shard_is_an_exception(on_kernels, mesh):
    a, b = put(mesh, ones((16, 16)), None, "y"), put(mesh, ones((16, 16)), "y")  # K is 4 on each
    with jaxgemm.options(kernel="*_align8"), pytest.raises(Exception, match="sm90_wgmma_bf16"):
        gemm(a, b, out_sharding=typed(mesh, P()))


STRATEGIES = {
    "data parallel": (P("x"), P(), P(), P("x")),
    "tensor parallel": (P("x"), P(None, "y"), P("y"), P("x", "y")),
    "fully sharded": (P(("x", "y")),) * 4,
}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_gradient_of_an_mlp_has_the_collectives_of_lax(on_kernels, mesh, strategy):
    x_spec, up_spec, down_spec, hidden_spec = STRATEGIES[strategy]
    shapes, layout = [(256, 16), (16, 32), (32, 16)], (x_spec, up_spec, down_spec)
    arrays = [integers(shape, "float16", bound=1) for shape in shapes]

    def make(dot, placed=lambda spec: typed(mesh, spec)):
        def loss(x, up, down):
            hidden = jax.nn.relu(dot(x, up, MATMUL, out_sharding=placed(hidden_spec)))
            return (dot(hidden, down, MATMUL, out_sharding=placed(x_spec)) * x).sum()

        return jax.grad(loss, (0, 1, 2))

    arguments = [put(mesh, array, *spec) for array, spec in zip(arrays, layout, strict=True)]
    compiled = compile_both(make, *arguments, out_shardings=layout)
    with jax.set_mesh(None):
        expected = in_float64(make(lax.dot_general, placed=lambda _: None), *arrays)
    assert_all_exact(compiled(*arguments), expected)


def test_the_gradient_of_shared_weights_gathers_nothing(path, mesh):
    a, b = put(mesh, ones((512, 64)), "y"), put(mesh, ones((64, 64)))
    gradient = jax.jit(jax.grad(lambda b, a: gemm(a, b, out_dtype="float32").sum()))
    assert_exact(gradient(b, a), 512)
    assert "all-gather" not in collectives(gradient.lower(b, a).compile())


@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_gradients_count_each_device_once(path, check_vma):
    mesh = cpu_mesh([EXPLICIT], x=4)

    @jax.shard_map(mesh=mesh, out_specs=P("x"), check_vma=check_vma)
    def layer(a, b, c, beta, bias):
        return gemm(a, b, c, beta=beta, bias=bias, activation="relu", out_dtype="float32")

    with jax.set_mesh(mesh):
        shared = [put(mesh, x) for x in (ones((64, 8)), ones((8,)), np.float32(1), ones((8,)))]
        gradient = jax.jit(jax.grad(lambda *args: layer(*args).sum(), range(5)))
        assert_all_exact(gradient(put(mesh, ones((32, 64)), "x"), *shared), (8, 32, 32, 256, 32))


def test_shard_map_where_only_c_varies(path):
    mesh = cpu_mesh([AUTO], x=4)
    layer = jax.shard_map(gemm, mesh=mesh, in_specs=(P(), P(), P("x")), out_specs=P("x"))
    c = integers((32, 8), "bfloat16")
    assert_exact(layer(ones((8, 16)), ones((16, 8)), put(mesh, c, "x")), 16 + f64(c))


@pytest.mark.parametrize("depth", [16, 13])
@pytest.mark.parametrize(
    ("a_spec", "b_spec", "result_spec"),
    [
        (P("y"), P(None, "x"), P("y", "x")),
        (P("x", "y"), P("y"), P("x")),
        (P("y", "x"), P("x"), P("y")),
        (P(None, "y"), P("y"), P("y", "x")),
    ],
)
def test_auto_axes_inside_a_partly_manual_shard_map(on_kernels, a_spec, b_spec, result_spec, depth):
    def make(dot):
        @jax.shard_map(in_specs=(P("manual"), P()), out_specs=P("manual"), axis_names={"manual"})
        def fn(a, b):
            a, b = lax.with_sharding_constraint((a, b), (a_spec, b_spec))
            return lax.with_sharding_constraint(dot(a, b, MATMUL, None, "float32"), result_spec)

        return fn

    a, b = integers((16, depth), "bfloat16"), integers((depth, 8), "bfloat16")
    with jax.set_mesh(mesh := cpu_mesh([AUTO] * 3, x=2, manual=2, y=2)):
        arguments = put(mesh, a, "manual"), put(mesh, b)
        assert_exact(compile_both(make, *arguments)(*arguments), f64(a) @ f64(b))


@pytest.mark.parametrize("other", [AUTO, EXPLICIT])
def test_explicit_axes_inside_a_partly_manual_shard_map(on_kernels, other):
    mesh = cpu_mesh([other, EXPLICIT, EXPLICIT], x=2, manual=2, y=2)

    def make(dot):
        @jax.shard_map(out_specs=P("manual"), axis_names={"manual"})
        def fn(a, b):
            return dot(a, b, MATMUL, None, "float32", out_sharding=typed(mesh, P(None, "x")))

        return fn

    a, b = integers((16, 16), "bfloat16"), integers((16, 8), "bfloat16")
    with jax.set_mesh(mesh):
        arguments = put(mesh, a, "manual", "y"), put(mesh, b, "y", "x")
        assert_exact(jax.jit(make(jaxgemm.dot_general))(*arguments), f64(a) @ f64(b))
        if jax.__version_info__ >= (0, 11):  # before that, JAX itself gathers the operands here
            compile_both(make, *arguments)


@pytest.mark.parametrize("mapped", ["a", "c"])
def test_vmap_over_a_sharded_axis(path, mesh, mapped):
    a, b, c = (
        integers((4, 8, 16), "bfloat16"),
        integers((16, 8), "bfloat16"),
        integers((4, 8), "f4"),
    )
    a, c = (a, c[0]) if mapped == "a" else (a[0], c)
    fn = functools.partial(gemm, beta=2, out_sharding=typed(mesh, P()))
    result = jax.jit(jax.vmap(fn, (0, None, None) if mapped == "a" else (None, None, 0)))(
        put(mesh, a, *P("x", None, "y")[-a.ndim :]),
        put(mesh, b, "y"),
        put(mesh, c, *P("x", None)[-c.ndim :]),
    )
    assert result.sharding.is_equivalent_to(NamedSharding(mesh, P("x")), 3)
    assert_exact(result, f64(a) @ f64(b) + 2 * f64(c)[..., None, :])


@contextlib.contextmanager
def explicit_mesh():
    with jax.set_mesh(mesh := cpu_mesh(MESH_TYPES["explicit"])):
        yield mesh


def test_an_ambiguous_result_sharding_is_the_error_of_lax():
    with explicit_mesh() as mesh, pytest.raises(Exception, match=r"ambiguous.*out_sharding"):
        gemm(put(mesh, ones((8, 8)), None, "y"), put(mesh, ones((8, 8)), "y"))


def test_an_unreduced_result(path):
    a, b = integers((8, 16), "bfloat16"), integers((16, 8), "bfloat16")
    with explicit_mesh() as mesh:
        arguments = put(mesh, a, "x", "y"), put(mesh, b, "y")
        partial = functools.partial(gemm, alpha=2, out_sharding=P("x", unreduced={"y"}))
        assert not collectives(jax.jit(partial).lower(*arguments).compile())
        total = jax.jit(lambda a, b: jax.reshard(partial(a, b), P("x")))(*arguments)
        assert_exact(total, 2 * f64(a) @ f64(b))
        with pytest.raises(ValueError, match="Add c after the reduction"):
            partial(*arguments, ones((8,)))


@pytest.mark.parametrize(("x", "y"), [(2, 1), (1, 2), (1, 1)])
@pytest.mark.parametrize(("rows", "summed"), [("x", ("y",)), (None, ("x", "y"))])
def test_a_result_that_is_unreduced_over_an_axis_of_size_one(path, x, y, rows, summed):
    a, b = integers((8, 16), "bfloat16"), integers((16, 8), "bfloat16")
    wanted = P(rows, None, unreduced=set(summed))
    with jax.set_mesh(mesh := cpu_mesh(MESH_TYPES["explicit"], x=x, y=y)):
        arguments = put(mesh, a, rows, summed), put(mesh, b, summed)
        partial = jax.jit(functools.partial(gemm, out_sharding=wanted))
        assert not collectives(partial.lower(*arguments).compile())
        assert jax.typeof(partial(*arguments)).sharding.spec == wanted
        total = jax.jit(lambda a, b: jax.reshard(partial(a, b), P()))
        assert_exact(total(*arguments), f64(a) @ f64(b))
        gradient = jax.jit(jax.grad(lambda a, b: total(a, b).sum()))(*arguments)
        assert_exact(gradient, np.ones((8, 8)) @ f64(b).T)


@pytest.mark.parametrize("mapped_over", [None, "x"])
def test_vmap_of_an_unreduced_result(on_kernels, mapped_over):
    a, b = integers((4, 8, 16), "bfloat16"), integers((16, 8), "bfloat16")
    wanted = P(None, None, unreduced={"y"})
    partial = jax.vmap(
        lambda a, b: jaxgemm.dot_general(a, b, MATMUL, out_sharding=wanted), (0, None)
    )
    with explicit_mesh() as mesh:
        arguments = put(mesh, a, mapped_over, None, "y"), put(mesh, b, "y")
        compiled = jax.jit(partial).lower(*arguments).compile()
        if mapped_over is None or jax.__version_info__ >= (0, 11):  # else JAX gathers the operands
            assert not collectives(compiled)
        result = compiled(*arguments)
        assert jax.typeof(result).sharding.spec == P(mapped_over, None, None, unreduced={"y"})
        assert_exact(jax.jit(lambda x: jax.reshard(x, P()))(result), f64(a) @ f64(b))
        gradient = jax.jit(jax.grad(lambda *xs: jax.reshard(partial(*xs), P()).sum()))(*arguments)
        assert_exact(gradient, np.ones((4, 8, 8)) @ f64(b).T)


def test_an_unreduced_result_beside_auto_axes_is_right_but_refuses_vmap(on_kernels):
    a, b = integers((8, 16), "float32"), integers((16, 8), "float32")
    total = jax.jit(lambda a, b: jax.reshard(gemm(a, b, out_sharding=P(unreduced={"y"})), P()))
    with jax.set_mesh(mesh := cpu_mesh([AUTO, EXPLICIT])):
        arguments = put(mesh, a, "x", "y"), put(mesh, b, "y")
        assert_exact(total(*arguments), f64(a) @ f64(b))
        gradient = jax.jit(jax.grad(lambda a, b: total(a, b).sum()))(*arguments)
        assert_exact(gradient, np.ones((8, 8)) @ f64(b).T)
        with pytest.raises(NotImplementedError, match=r"out_sharding=.*\('x',\) are not Explicit"):
            jax.vmap(total, (0, None))(put(mesh, a[None], None, "x", "y"), arguments[1])


@pytest.mark.parametrize("y", [1, 4])
def test_an_unreduced_result_of_operands_that_vary_differently(on_kernels, y):
    a, b = integers((8, 16), "float32"), integers((16, 8), "float32")

    @jax.jit
    @jax.shard_map(in_specs=(P("x"), P()), out_specs=P("x"), axis_names={"x"})
    def total(a, b):
        return jax.reshard(gemm(a, b, out_sharding=P(unreduced={"y"})), P())

    with jax.set_mesh(mesh := cpu_mesh(MESH_TYPES["explicit"], x=2, y=y)):
        arguments = put(mesh, a, "x", "y"), put(mesh, b, "y")
        if y > 1 and jax.__version_info__ < (0, 12, 2):
            with pytest.raises(NotImplementedError, match=r"out_sharding=.*inside a shard_map"):
                total(*arguments)
            return
        assert_exact(total(*arguments), f64(a) @ f64(b))
        gradient = jax.jit(jax.grad(lambda a, b: total(a, b).sum(), 1))(*arguments)
        assert_exact(gradient, f64(a).T @ np.ones((8, 8)))


def test_the_gradient_of_reduced_weights_stays_unreduced(path):
    a, b = integers((16, 8), "bfloat16"), integers((8, 8), "bfloat16")
    with explicit_mesh() as mesh:
        rows, weights = (
            put(mesh, a, "x"),
            jax.reshard(put(mesh, b, None, "y"), P(None, "y", reduced={"x"})),
        )
        gradient = jax.jit(jax.grad(lambda b, a: gemm(a, b).sum()))(weights, rows)
        assert jax.typeof(gradient).sharding.spec.unreduced == {"x"}
        assert_exact(jax.jit(lambda x: jax.reshard(x, P()))(gradient), f64(a).T @ np.ones((16, 8)))


@pytest.mark.parametrize(
    ("axis_type", "expected"), [(EXPLICIT, "jaxgemm_gemm"), (AUTO, "jaxgemm_partitioned")]
)
def test_lowering_for_cuda_needs_only_an_abstract_mesh(for_h100, axis_type, expected):
    mesh = AbstractMesh((16,), ("x",), (axis_type,))
    a = spec((4096, 512)).update(sharding=NamedSharding(mesh, P("x")))
    b = spec((512, 512)).update(sharding=NamedSharding(mesh, P()))
    assert cuda_ops(gemm, a, b)[expected] == 1
    assert ("tensor<256x512xbf16>" in cuda_text(gemm, a, b)) == (axis_type == EXPLICIT)


def test_reduced_weights_inside_shard_map(path):
    a, b = integers((16, 8), "bfloat16"), integers((8, 8), "bfloat16")
    with explicit_mesh() as mesh:
        layer = jax.shard_map(gemm, out_specs=P("x"))

        @jax.jit
        def gradient(b, a):
            return jax.grad(lambda b: layer(a, jax.reshard(b, P(reduced={"x"}))).sum())(b)

        assert_exact(gradient(put(mesh, b), put(mesh, a, "x")), f64(a).T @ np.ones((16, 8)))

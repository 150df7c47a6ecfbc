"""Fused and gated products on a mesh of CPU devices: values, and the plain collectives."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import NamedSharding
from support import assert_all_exact, assert_exact, f64, in_float64, integers
from support.exact_weights import ran_mixed_kernels, weights
from support.fused import assert_all_close, plain_gated, saving, with_pullback
from support.meshes import AUTO, EXPLICIT, MESH_TYPES, cpu_mesh, put, typed
from support.programs import collectives, communication

from jaxgemm import gated_gemm, gemm

reglu = functools.partial(gated_gemm, activation="relu")


@pytest.fixture(params=["auto", "explicit"])
def mesh(request):
    with jax.set_mesh(mesh := cpu_mesh(MESH_TYPES[request.param])):
        yield mesh


def gated_arguments(m=16, k=32, n=16):
    shapes = (m, k), (k, n), (k, n)
    return [integers(shape, "float16", seed, bound=1) for seed, shape in enumerate(shapes)]


def placed(mesh, arrays, specs):
    return [put(mesh, array, *spec) for array, spec in zip(arrays, specs, strict=True)]


@pytest.mark.parametrize("result_spec", [P(), P(None, "y")])
def test_a_split_k_gets_its_bias_and_activation_once(path, mesh, result_spec):
    a = np.where(np.arange(256) < 192, 1, -1) * np.ones((8, 1))
    arrays = (x.astype(jnp.bfloat16) for x in (a, np.ones((256, 8)), np.full(8, -100)))

    @functools.partial(jax.jit, out_shardings=NamedSharding(mesh, result_spec))
    def layer(a, b, bias):
        return gemm(a, b, bias=bias, activation="relu", out_sharding=typed(mesh, result_spec))

    assert_exact(layer(*placed(mesh, arrays, [P(None, "y"), P("y"), P()])), 28)


# Of x, both weights and the result; the collectives; and each device's launches.
LAYOUTS = {
    "rows and columns": (P("x"), P(None, "y"), P("x", "y"), {}, 1),
    "split K": (P("x", "y"), P("y"), P("x"), {"all-reduce": 2}, 2),
    "split K and result": (P(None, "y"), P("y"), P("y"), {"reduce-scatter": 2}, 2),
    "gathered weights": (P(("x", "y")), P(("x", "y")), P(("x", "y")), {"all-gather": 2}, 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_gated_product(on_kernels, launched, mesh, layout):
    x_spec, w_spec, result_spec, expected, launches = LAYOUTS[layout]
    x, gate, up = arrays = gated_arguments()
    arguments = placed(mesh, arrays, (x_spec, w_spec, w_spec))
    fn = functools.partial(reglu, out_sharding=typed(mesh, result_spec))
    compiled = jax.jit(fn, out_shardings=result_spec).lower(*arguments).compile()
    assert collectives(compiled) == expected
    assert_exact(compiled(*arguments), np.maximum(f64(x) @ f64(gate), 0) * (f64(x) @ f64(up)))
    assert len(launched.names) == launches * mesh.size


def test_saved_results_are_sharded_like_the_result(path, mesh):
    arguments = placed(mesh, gated_arguments(), (P("x"), P(None, "y"), P(None, "y")))
    results = jax.jit(lambda x, w, up: saving(x, w, up=up, activation="relu"))(*arguments)
    assert all(x.sharding.is_equivalent_to(NamedSharding(mesh, P("x", "y")), 2) for x in results)
    gate, up = (f64(arguments[0]) @ f64(w) for w in arguments[1:])
    assert_all_exact(results, (np.maximum(gate, 0) * up, gate, up))


def test_a_result_is_sharded_like_its_residual_even_if_the_weights_are_larger(on_kernels):
    x, w, _ = gated_arguments(m=8, k=32, n=32)

    def residual_layers(x, w):
        return gemm(y := gemm(x, w, x), w, y)

    with jax.set_mesh(mesh := cpu_mesh([AUTO], x=4)):
        arguments = placed(mesh, (x, w), (P("x"), P(None, "x")))
        compiled = jax.jit(residual_layers).lower(*arguments).compile()
        assert compiled.output_shardings.spec == P("x")
        assert collectives(compiled) == {"all-gather": 1}
        assert "select(" not in compiled.as_text()  # what tied them together has cost nothing
        y = f64(x) + f64(x) @ f64(w)
        assert_exact(compiled(*arguments), y + y @ f64(w))


def test_a_computed_bias_follows_the_result_and_not_the_weights(on_kernels):
    x, w, _ = gated_arguments(m=64)

    def layer(x, w, bias):
        return gemm(x, w, bias=-bias)

    with jax.set_mesh(mesh := cpu_mesh([AUTO], x=4)):
        arguments = placed(mesh, (x, w, w[0]), (P("x"), P(None, "x"), P()))
        compiled = jax.jit(layer, out_shardings=P("x")).lower(*arguments).compile()
        assert collectives(compiled) == {"all-gather": 1}
        assert_exact(compiled(*arguments), f64(x) @ f64(w) - f64(w[0]))

        arguments = placed(mesh, (x, w, w[0]), (P(), P(), P("x")))
        compiled = jax.jit(layer).lower(*arguments).compile()
        assert (compiled.output_shardings.spec, collectives(compiled)) == (P(None, "x"), {})


# Of x, the first weights, the hidden values and the last weights.
STRATEGIES = {
    "data parallel": (P("x"), P(), P("x"), P()),
    "tensor parallel": (P("x"), P(None, "y"), P("x", "y"), P("y")),
    "fully sharded": (P(("x", "y")),) * 4,
}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_gradient_of_an_mlp_has_the_plain_collectives(on_kernels, mesh, strategy):
    x_spec, up_spec, hidden_spec, down_spec = STRATEGIES[strategy]
    layout = x_spec, up_spec, up_spec, down_spec, P()
    down, bias = integers((32, 16), "float16", bound=1), integers((16,), "float16")
    arrays = [*gated_arguments(256, 16, 32), down, bias]

    def ours(x, gate, up, down, bias):
        hidden = reglu(x, gate, up, out_sharding=typed(mesh, hidden_spec))
        return gemm(hidden, down, bias=bias, activation="relu", out_sharding=typed(mesh, x_spec))

    def plain(x, gate, up, down, bias, where=lambda spec: typed(mesh, spec)):
        gate, up = (jnp.matmul(x, w, out_sharding=where(hidden_spec)) for w in (gate, up))
        total = jnp.matmul(jax.nn.relu(gate) * up, down, out_sharding=where(x_spec))
        return jax.nn.relu(total + bias)

    def gradient(fn):
        return lambda *arguments: with_pullback(fn)(arguments, arguments[0])[1]

    arguments = placed(mesh, arrays, layout)
    fused, theirs = (
        jax.jit(gradient(fn), out_shardings=layout).lower(*arguments).compile()
        for fn in (ours, plain)
    )
    assert communication(fused) == communication(theirs)
    with jax.set_mesh(None):
        expected = in_float64(gradient(functools.partial(plain, where=lambda _: None)), *arrays)
    assert_all_close(fused(*arguments), expected)


@pytest.mark.parametrize(
    ("x_spec", "w_spec", "expected"),
    [(P("x"), P(None, "y"), {}), (P(None, "y"), P("y"), {"all-reduce": 2})],
    ids=["columns", "rows"],
)
def test_quantized_weights(on_kernels, launched, mesh, x_spec, w_spec, expected):
    (gate, gate_values), (up, up_values) = (weights((128, 64), zero="int8", seed=x) for x in (0, 1))
    x = integers((8, 128), "float16", bound=1)
    arguments = put(mesh, x, *x_spec), *(q.shard(NamedSharding(mesh, w_spec)) for q in (gate, up))
    fn = functools.partial(reglu, out_sharding=typed(mesh, P()) if expected else None)
    compiled = jax.jit(fn).lower(*arguments).compile()
    assert collectives(compiled) == expected
    assert_exact(compiled(*arguments), np.maximum(f64(x) @ gate_values, 0) * (f64(x) @ up_values))
    assert ran_mixed_kernels(launched)


def assert_is_reglu(mesh, fn, specs, arrays):
    cotangent = integers((len(arrays[0]), arrays[1].shape[1]), "float16", bound=1)
    expected = in_float64(with_pullback(plain_gated("relu")), arrays, cotangent)
    with jax.set_mesh(mesh):
        *arguments, cotangent = placed(mesh, (*arrays, cotangent), specs)
        assert_all_exact(jax.jit(with_pullback(fn))(arguments, cotangent), expected)


@pytest.mark.parametrize("kind", MESH_TYPES)
def test_weights_that_are_sharded_differently(path, kind):
    specs = P("x"), P(None, "y"), P("y"), P("x", "y")
    assert_is_reglu(cpu_mesh(MESH_TYPES[kind]), reglu, specs, gated_arguments())


def test_shard_map_counts_each_device_once(path):
    specs = P("x"), P(None, "y"), P(None, "y"), P("x", "y")
    fn = jax.shard_map(reglu, in_specs=specs[:3], out_specs=specs[3])
    assert_is_reglu(cpu_mesh([EXPLICIT] * 2), fn, specs, gated_arguments())


@pytest.mark.parametrize("w_spec", [P(None, "y"), P("y")], ids=["columns", "uneven rows"])
def test_auto_axes_inside_a_partly_manual_shard_map(on_kernels, w_spec):
    @jax.shard_map(in_specs=(P("x"), P(), P()), out_specs=P("x"), axis_names={"x"})
    def fn(x, gate, up):
        x = lax.with_sharding_constraint(x, P(None, w_spec[0]))
        return reglu(x, *lax.with_sharding_constraint((gate, up), w_spec))

    specs = P("x"), P(), P(), P("x")
    assert_is_reglu(cpu_mesh([AUTO] * 2), fn, specs, gated_arguments(k=13))


def test_an_unreduced_result_takes_no_bias_activation_or_gate():
    with jax.set_mesh(mesh := cpu_mesh([EXPLICIT] * 2)):
        x, w, _ = placed(mesh, gated_arguments(), (P(None, "y"), P("y"), P()))
        unreduced = {"out_sharding": P(unreduced={"y"})}
        with pytest.raises(ValueError, match="Add bias after the reduction"):
            gemm(x, w, bias=1.0, **unreduced)
        with pytest.raises(ValueError, match="needs the whole sum"):
            gemm(x, w, activation="relu", **unreduced)
        with pytest.raises(ValueError, match="needs the whole sum"):
            gated_gemm(x, w, w, **unreduced)
        with pytest.raises(ValueError, match="needs the whole sum"):
            gated_gemm(x, w, w.astype("int8"), **unreduced)


@pytest.mark.parametrize("reduced", ["x", "weights"])
def test_the_gradients_of_reduced_operands_stay_unreduced(path, reduced):
    arrays = gated_arguments()
    expected = in_float64(jax.grad(lambda xs: plain_gated("relu")(*xs).sum()), arrays)
    if reduced == "x":
        specs = P(reduced={"y"}), P(None, "y"), P(None, "y")
    else:
        specs = P("y"), P(reduced={"y"}), P(reduced={"y"})
    with jax.set_mesh(mesh := cpu_mesh([EXPLICIT] * 2)):
        arguments = [jax.reshard(put(mesh, x), s) for x, s in zip(arrays, specs, strict=True)]
        gradients = jax.jit(jax.grad(lambda xs: reglu(*xs).sum()))(arguments)
        unreduced = [jax.typeof(x).sharding.spec.unreduced for x in gradients]
        assert unreduced == [spec.reduced for spec in specs]
        assert_all_exact(jax.jit(lambda xs: jax.reshard(xs, P()))(gradients), expected)

"""Products inside solvers, and inside calls with a transpose or a batching rule of their own."""

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import AxisType
from support import solvers
from support.accelerated import (
    array,
    assert_same_value_and_gradient,
    dense,
    dequantized,
    fused,
    int4,
    loss_of,
    products,
    run,
)
from support.meshes import cpu_mesh
from support.solvers import SOLVERS, mapped

from jaxgemm import accelerate, explain, options, quantize
from tools.fuzz.oracles.bound import assert_within_bound

W, B = array(32, 32, dtype="float32") / 4, array(32, 32, seed=1, dtype="float32")
policies = jax.checkpoint_policies


def along_b(fn):
    return jax.grad(loss_of(fn), 1)


def along_both(fn):
    return jax.value_and_grad(loss_of(fn), (0, 1))


def forward(fn):
    return lambda w, b: jax.jvp(fn, (w, b), (b, w))


def assert_as_accurate(transform, fn, w=W, b=B):
    """Transformed outside. Solvers hold types in Python, so the truth is traced anew."""
    ours = transform(accelerate(fn))
    assert products(ours, w, b)
    values = dense((w, b))
    with jax.enable_x64(True):
        truth = run(transform(fn), *(np.asarray(x, "float64") for x in values))
    assert_within_bound(run(ours, w, b), run(transform(fn), *values), truth)


@pytest.mark.parametrize(
    ("name", "transform"),
    [
        ("custom_linear_solve", along_both),
        ("transposable", along_b),
        ("custom_vmap", lambda fn: forward(mapped(fn))),
        ("custom_root", lambda fn: along_both(mapped(fn))),
        ("lineax", lambda fn: along_both(mapped(fn))),
    ],
)
def test_folded_products_are_transformed_rightly(name, transform):
    assert any("alpha" in x for x in fused(SOLVERS[name], W, B))
    assert_as_accurate(transform, SOLVERS[name])


@pytest.mark.parametrize("name", ["cg", "bicgstab", "gmres", "optimistix", "ode"])
def test_no_product_of_a_gradient_is_missed(name):
    assert len(products(along_both(accelerate(SOLVERS[name])), W, B)) >= 3


def test_the_operator_of_a_direct_solve():
    assert not products(accelerate(jnp.linalg.solve), W, B)
    assert products(along_both(accelerate(jnp.linalg.solve)), W, B)


def test_conjugate_gradients_converge_on_the_kernels(on_kernels, launched):
    def residual(fn):
        x = np.asarray(run(fn, W, B), "float64")
        return np.linalg.norm(solvers.gram(np.asarray(W, "float64"), x) - np.asarray(B))

    with jax.default_matmul_precision("highest"), options(kernel="*"):
        assert residual(accelerate(solvers.cg)) <= 2 * residual(solvers.cg)
    assert launched.names


def test_siblings_in_an_operator_are_differentiated():
    def fn(w, b):
        def matvec(x):
            return x + 0.125 * jnp.concatenate([w[:16] @ x, w[16:] @ x])

        return lax.custom_linear_solve(matvec, b, solvers.iterated, solvers.iterated)

    args = W.astype("bfloat16"), B.astype("bfloat16")
    assert "jaxgemm_siblings" in str(jax.make_jaxpr(accelerate(fn))(*args))
    assert_same_value_and_gradient(fn, *args)


def test_statistics_keep_having_no_tangent():
    def fn(w, b):
        solution = lx.linear_solve(lx.MatrixLinearOperator(w), b[0], lx.LSMR(0, 0, max_steps=2))
        return solution.value * lax.stop_gradient(solution.stats["norm_r"])

    assert products(along_b(accelerate(fn)), W, B)


def test_a_solver_runs_eagerly_and_on_each_shard():
    mesh, fn = cpu_mesh([AxisType.Auto], x=2), solvers.custom_root
    specs = {"in_specs": (P(), P(None, "x")), "out_specs": P(None, "x")}
    expected = run(fn, W, B)
    np.testing.assert_allclose(accelerate(fn)(W, B), expected, atol=1e-6)
    sharded = accelerate(jax.shard_map(fn, mesh=mesh, **specs))
    assert products(sharded, W, B)
    np.testing.assert_allclose(run(sharded, W, B), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "transform"),
    [
        ("custom_linear_solve", along_b),
        ("transposable", along_b),
        ("custom_vmap", mapped),
        ("custom_root", lambda fn: along_b(mapped(fn))),
        ("lineax", lambda fn: along_b(mapped(fn))),
    ],
)
def test_a_quantized_operator_stays_packed(name, transform):
    fn, args = transform(accelerate(SOLVERS[name])), (int4(32, 32), B.astype("bfloat16"))
    assert any("i4" in x.product for x in products(fn, *args))
    assert not dequantized(fn, *args)


def test_a_quantized_operator_gives_the_values_of_its_array():
    w = quantize(W, "int8", block=(None, 1))
    assert_as_accurate(along_b, solvers.custom_root, w)


def test_what_needs_the_values_says_so():
    w, b = int4(32, 32), B.astype("bfloat16")
    stack = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), w)
    fn = jax.custom_batching.sequential_vmap(jnp.matmul)
    assert dequantized(jax.vmap(accelerate(fn), (0, None)), stack, b) == [
        "vmap maps it, through a custom rule"
    ]
    (reason,) = dequantized(accelerate(solvers.custom_linear_solve), b, w)
    assert "is transposed with respect to it" in reason


def test_a_batching_rule_may_return_a_quantized_array():
    def codes(w, b):
        return quantize(w @ b, "int8", block=(None, 1))

    def rule(size, is_mapped, w, bs):
        stack = jax.vmap(codes, (None, 0))(w, bs)
        return stack, jax.tree.map(lambda _: True, stack)

    fn = jax.custom_batching.custom_vmap(codes)
    fn.def_vmap(rule)
    ours, plain = (jax.eval_shape(mapped(each), W, B) for each in (accelerate(fn), fn))
    assert jax.tree.flatten(ours) == jax.tree.flatten(plain)


def test_a_batching_rules_own_mistake_is_reported():
    fn = jax.custom_batching.custom_vmap(jnp.matmul)

    @fn.def_vmap
    def two_results(size, mapped, w, xs):
        return (xs, xs), (True, True)

    with pytest.raises(ValueError, match=r"custom vmap rule \(two_results\)"):
        jax.eval_shape(mapped(accelerate(fn)), W, B)


@pytest.fixture
def remat3():
    jax.config.update("jax_remat3", True)
    yield
    jax.config.update("jax_remat3", False)


def layer(w, b):
    return jnp.sin(jax.nn.silu(w @ b))


@pytest.mark.parametrize("policy", [None, policies.save_only_these_names("hidden")])
def test_a_checkpoint_under_remat3_is_rewritten_and_recomputed(remat3, policy):
    fn = jax.checkpoint(layer, policy=policy)
    assert fused(fn, W, B) == ["silu"]
    assert len(products(along_both(accelerate(fn)), W, B)) == len(explain(along_both(fn), W, B))
    assert not dequantized(accelerate(fn), int4(32, 32), B.astype("bfloat16"))
    assert_as_accurate(along_both, fn)


def test_one_that_saves_products_is_out_of_reach(remat3):
    fn = jax.checkpoint(layer, policy=policies.dots_saveable)
    with pytest.raises(ValueError, match="does not reach inside RematTraced"):
        jax.eval_shape(accelerate(fn, strict=True), *[array(256, 256)] * 2)

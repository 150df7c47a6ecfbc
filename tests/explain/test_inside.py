"""`explain` finds the products inside other primitives, and knows which `accelerate` reaches."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import pytest
from jax import P, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir
from jax.sharding import AbstractMesh, AxisType
from support.programs import spec

from jaxgemm import accelerate, explain, gemm

pytestmark = pytest.mark.usefixtures("native")

A = spec((2048, 2048), "float32")


def found(fn, *args):
    return explain(accelerate(fn), *args, device="H100")


def assert_hidden_in(scope, entries):
    assert entries
    for entry in entries:
        assert scope in entry.inside and entry.kernel == "xla"
        assert entry.reason.endswith(f"accelerate does not reach inside {scope}")
        assert __file__ in entry.place


def solve(operator, b):
    return lx.linear_solve(operator, b, lx.CG(1e-4, 1e-4), throw=False).value


def assert_taken_in(scope, entries):
    large = [x for x in entries if "[2048,2048]" in x.product and "64" in x.product]
    assert large
    for entry in large:
        assert scope in entry.inside and entry.kernel.startswith("sm")
        assert __file__ in entry.place


def mapped_solve(a, b):
    operator = lx.MatrixLinearOperator(a, lx.positive_semidefinite_tag)
    return jax.vmap(jax.vmap(functools.partial(solve, operator)))(b)


def test_a_lineax_solve_is_judged_as_it_is_mapped():
    args = A, spec((2, 64, 2048), "float32")
    assert_taken_in("linear_solve", found(mapped_solve, *args))
    jax.eval_shape(accelerate(mapped_solve, strict=True), *args)


def test_a_lineax_solve_that_has_changed_is_out_of_reach(monkeypatch):
    for primitive in [x for x in ad.primitive_transposes if x.name in ("linear_solve", "vprim")]:
        monkeypatch.delitem(ad.primitive_transposes, primitive)
    args = A, spec((3, 64, 2048), "float32")
    assert_hidden_in("linear_solve", found(mapped_solve, *args))
    with pytest.raises(ValueError, match=r"f32\[2048,2048\].* not reach inside linear_solve"):
        jax.eval_shape(accelerate(mapped_solve, strict=True), *args)


def test_only_the_solver_of_a_custom_linear_solve_runs():
    def fn(a, b):
        return lax.custom_linear_solve(lambda x: a @ x, b, lambda _, x: a[:, :64] @ x[:64])

    entries = found(fn, A, A)
    assert [x.product for x in entries] == ["f32[2048,64] x f32[64,2048] -> f32[2048,2048]"]
    assert_taken_in("custom_linear_solve", entries)


def test_custom_root():
    def root(a, b):
        return lax.custom_root(lambda x: x - b, b, lambda _, x: a @ x, lambda _, y: y)

    (entry,) = found(root, A, spec((2048, 64), "float32"))
    assert entry.inside in (("CustomRoot",), ("custom_jvp_call",))  # the second in jax 0.10
    assert_taken_in(entry.inside[0], [entry])


def test_strict_refuses_what_has_no_kernel_inside_a_solver():
    def fn(a, b):
        return jax.scipy.sparse.linalg.cg(a.__matmul__, b)[0]

    with pytest.raises(ValueError, match="complex64 by complex64"):
        jax.eval_shape(accelerate(fn, strict=True), *[spec((512, 512), "complex64")] * 2)


def test_equinoxs_loops_are_rewritten():
    def loop(a):
        body = eqx.filter_closure_convert(lambda x: a @ x, a)
        settings = {"max_steps": 4, "kind": "checkpointed"}
        return eqx.internal.while_loop(lambda x: x.sum() > 0, body, a, **settings)

    for fn in (loop, jax.grad(lambda a: loop(a).sum())):
        assert {x.kernel[:5] for x in found(fn, A)} == {"sm90_"}


def foreign(impl=None, lowered=None):
    primitive = Primitive("foreign")
    primitive.def_abstract_eval(lambda x, **_: x)
    if impl:
        primitive.def_impl(impl)
    if lowered:
        mlir.register_lowering(primitive, mlir.lower_fun(lowered, multiple_results=False))
    return primitive


@pytest.mark.parametrize("defined_by", ["impl", "lowered"])
def test_a_primitive_that_is_defined_in_python(defined_by):
    primitive = foreign(**{defined_by: lambda x, power: jnp.linalg.matrix_power(x, power)})
    entries = found(lambda x: primitive.bind(x, power=4), A)
    assert len(entries) == 2
    assert_hidden_in("foreign", entries)


def test_such_a_primitive_may_hold_a_collective():
    primitive = foreign(lowered=lambda x: lax.psum(x @ x.T @ x, "x"))
    with jax.sharding.use_abstract_mesh(AbstractMesh((4,), ("x",), (AxisType.Explicit,))):
        entries = found(jax.shard_map(primitive.bind, out_specs=P(), check_vma=False), A)
    assert [x.inside for x in entries] == [("shard_map", "foreign")] * 2


@pytest.mark.parametrize("impl", ["numpy", "itself"])
def test_one_that_cannot_be_traced_is_searched_for_jaxprs(impl):
    impls = {
        "numpy": lambda x, **_: np.asarray(x),
        "itself": lambda x, **params: jax.jit(lambda x: primitive.bind(x, **params))(x),
    }
    primitive = foreign(impls[impl])
    body = jax.make_jaxpr(lambda x: gemm(x, x))(A)
    (entry,) = found(lambda x: primitive.bind(x, parts=(("name", (body,)),)), A)
    assert entry.inside == ("foreign",) and entry.kernel.startswith("sm90_")


def test_jaxs_scaled_products_are_listed():
    x, scale = spec((1, 512, 512), "float8_e4m3fn"), spec((1, 512, 16), "float8_e8m0fnu")

    def fn(x, scale):
        numbers = (((2,), (2,)), ((0,), (0,)))
        dot = lax.scaled_dot(x, x, lhs_scale=scale, rhs_scale=scale, dimension_numbers=numbers)
        return dot, jax.nn.scaled_matmul(x, x, scale, scale)

    assert [(x.kernel, x.on_purpose) for x in found(fn, x, scale)] == [("xla", False)] * 2

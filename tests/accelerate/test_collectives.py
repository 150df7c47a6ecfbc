"""`accelerate` and the drop-ins send what plain JAX does: the same types, and as many elements.

Most cases are in f16, since XLA's CPU backend widens every collective of bf16.
"""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from support import assert_exact, integers
from support.accelerated import array, fused
from support.meshes import AUTO, EXPLICIT, cpu_mesh, put, typed
from support.programs import cuda_text, elements_sent
from support.special_values import full

import jaxgemm
from jaxgemm import accelerate
from tools.fuzz.oracles import ragged
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain, quick_jit

F16, F32 = "float16", "float32"
KINDS = {"auto": AUTO, "explicit": EXPLICIT}
MATMUL = (((1,), (0,)), ((), ()))
ROWS, COLUMNS = P("x"), P(None, "x")


@pytest.fixture
def mesh(request):
    with jax.set_mesh(mesh := cpu_mesh([KINDS[request.param]], x=4)):
        yield mesh


def on(*kinds):
    return pytest.mark.parametrize("mesh", kinds, indirect=True)


def types_of(mesh, *arrays):
    """Each is a shape, a spec and a type."""
    return [
        jax.ShapeDtypeStruct(shape, dtype, sharding=jax.NamedSharding(mesh, spec))
        for shape, spec, dtype in arrays
    ]


def sent(fn, arguments, out_shardings=None):
    return elements_sent(quick_jit(fn, out_shardings=out_shardings).lower(*arguments).compile())


def gradient(fn, argnums):
    return jax.grad(lambda *args: jnp.square(fn(*args)).sum(), argnums)


def matmul(a, b, spec, **settings):
    return jnp.matmul(a, b, out_sharding=typed(jax.sharding.get_abstract_mesh(), spec), **settings)


X, W, VECTOR = ((64, 16), ROWS, F16), ((16, 32), P(), F16), ((32,), P(), F16)
# The layer, what it folds, and its arguments. All but the first get a gradient.
DATA_PARALLEL = {
    "epilogue": (lambda x, w, s, b: jnp.tanh(x @ w * s + b), "scale bias tanh", W, VECTOR, VECTOR),
    "gate": (lambda x, w, up: jax.nn.relu(x @ w) * (x @ up), "relu gate", W, W),
    "f32 weights": (lambda x, w: x @ w.astype(F16) / 4, "alpha", ((16, 32), P(), F32)),
    "f32 bias": (lambda x, w, b: ((x @ w).astype(F32) + b).astype(F16), "bias", W, VECTOR),
    "f32 sum": (lambda x, w: matmul(x, w, ROWS, preferred_element_type=F32).astype(F16), "", W),
}


def assert_gradients_send_the_same(fn, arguments, argnums):
    specs = tuple(arguments[i].sharding.spec for i in argnums)
    plain = sent(gradient(fn, argnums), arguments, specs)
    assert plain
    assert sent(gradient(accelerate(fn), argnums), arguments, specs) == plain
    assert sent(accelerate(gradient(fn, argnums)), arguments, specs) == plain


@pytest.mark.parametrize(
    ("case", "mesh", "path"),
    [
        ("epilogue", "auto", "kernels"),
        ("epilogue", "explicit", "xla"),
        ("gate", "auto", "xla"),
        ("f32 weights", "explicit", "kernels"),
        ("f32 bias", "auto", "kernels"),
        ("f32 sum", "auto", "kernels"),
    ],
    indirect=["mesh", "path"],
)
def test_data_parallel_gradients(native, case, mesh, path):
    fn, folded, *weights = DATA_PARALLEL[case]
    arguments = types_of(mesh, X, *weights)
    assert fused(fn, *arguments) == [folded]
    assert_gradients_send_the_same(fn, arguments, tuple(range(1, len(arguments))))


@on("auto", "explicit")
@pytest.mark.by_gain
@pytest.mark.parametrize("case", ["grad inside", "grad outside", "weight first"])
def test_the_parts_of_a_shared_weights_gradient_are_taken_together(for_h100, mesh, case):
    """Alone, the second product would be left, and its part would be summed apart."""

    def layer(w, x):
        return matmul(w, x.T, COLUMNS) if case == "weight first" else matmul(x, w, ROWS)

    def loss(w, *rows):
        return sum(jnp.square(layer(w, x)).sum() for x in rows)

    def parts(*counts):
        step = accelerate(jax.grad(loss)) if case == "grad inside" else jax.grad(accelerate(loss))
        arrays = ((1023, 1023), P(), F16), *(((x, 1023), ROWS, F16) for x in counts)
        eqns = jax.make_jaxpr(step)(*types_of(mesh, *arrays)).eqns
        names = (x.primitive.name for x in eqns if x.outvars[0].aval.shape == (1023, 1023))
        return [name for name in names if name in ("dot_general", "jaxgemm_product")]

    assert parts(64) == ["dot_general"]
    assert parts(65536, 64) == ["jaxgemm_product"] * 2


K, N, GROUPS = 16, 32, 8
STACK = GROUPS * K * N


@on("auto", "explicit")
@pytest.mark.parametrize(
    ("rows", "lhs", "rhs", "expected"),
    [
        (512, P(), P("x"), {("all-gather", "f32"): STACK}),
        (16, P(), P("x"), {("all-reduce", "f32"): 16 * N}),
        (512, ROWS, P("x"), {("all-gather", "f32"): STACK}),
        (512, ROWS, P(None, "x"), {("all-gather", "f32"): STACK}),
        (16, ROWS, P(None, "x"), {("all-to-all", "f32"): 4 * K, ("reduce-scatter", "f32"): 4 * N}),
    ],
)
def test_a_ragged_product_moves_its_smaller_side(on_kernels, mesh, rows, lhs, rhs, expected):
    """Plain JAX gathers split rows and groups on a GPU, and has no ragged product on CPUs."""
    x, w, sizes = integers((rows, K), F32), integers((GROUPS, K, N), F32), group_sizes(rows)
    fn = accelerate(lambda x, w: lax.ragged_dot(x, w, sizes, out_sharding=typed(mesh, lhs)))
    arguments = put(mesh, x, *lhs), put(mesh, w, *rhs)
    compiled = quick_jit(fn, out_shardings=lhs).lower(*arguments).compile()
    assert elements_sent(compiled) == expected
    assert_exact(compiled(*arguments), ragged.rows_product(x, w, sizes))


@on("auto")
@pytest.mark.parametrize(
    ("rows", "expected"),
    [(16, {("all-gather", "f32"): 16 * (K + N)}), (512, {("all-reduce", "f32"): STACK})],
)
def test_a_ragged_weight_gradient_gathers_few_rows(on_kernels, mesh, rows, expected):
    x, w, dy = (integers(shape, F32) for shape in ((rows, K), (GROUPS, K, N), (rows, N)))
    sizes = group_sizes(rows)

    def pullback(fn):
        return lambda x, w, dy: jax.vjp(functools.partial(fn, x), w)[1](dy)[0]

    layer = functools.partial(lax.ragged_dot, group_sizes=sizes)
    arguments = put(mesh, x, "x"), put(mesh, w), put(mesh, dy, "x")
    for step in (accelerate(pullback(layer)), pullback(accelerate(layer))):
        compiled = quick_jit(step, out_shardings=P()).lower(*arguments).compile()
        assert elements_sent(compiled) == expected
        assert_exact(compiled(*arguments), ragged.value_and_gradients(x, w, sizes, dy)[2])


@pytest.fixture(params=KINDS)
def wider_mesh(request):
    """The arrays below leave "y" idle."""
    with jax.set_mesh(mesh := cpu_mesh([KINDS[request.param]] * 2, x=4, y=2)):
        yield mesh


@pytest.mark.parametrize(
    ("lhs", "rhs", "expected"),
    [
        (ROWS, P(None, "x"), {"all-to-all": 4 * K, "reduce-scatter": 4 * N}),
        (ROWS, P(None, None, "x"), {"all-gather": 16 * K, "all-to-all": 4 * N}),
        (P(), P(None, "x"), {"all-reduce": 16 * N}),
        (P(), P(None, None, "x"), {"all-gather": 16 * N}),
    ],
)
def test_few_rows_go_to_fully_sharded_experts(on_kernels, wider_mesh, lhs, rhs, expected):
    """As they do in plain JAX on a GPU."""
    x, w, sizes = integers((16, K), F32), integers((GROUPS, K, N), F32), group_sizes(16)
    fn = accelerate(lambda x, w: lax.ragged_dot(x, w, sizes, out_sharding=typed(wider_mesh, lhs)))
    arguments = put(wider_mesh, x, *lhs), put(wider_mesh, w, *rhs)
    compiled = quick_jit(fn, out_shardings=lhs).lower(*arguments).compile()
    assert elements_sent(compiled) == {(op, "f32"): count for op, count in expected.items()}
    assert_exact(compiled(*arguments), ragged.rows_product(x, w, sizes))


@pytest.mark.parametrize("wider_mesh", ["auto"], indirect=True)
def test_a_ragged_product_and_its_gradients_exchange_the_rows_once(on_kernels, wider_mesh):
    x, w, dy = (integers(shape, F32) for shape in ((16, K), (GROUPS, K, N), (16, N)))
    sizes, specs = group_sizes(16), (ROWS, P(None, "x"), ROWS)

    def step(x, w, dy):
        y, pull_back = jax.vjp(accelerate(lambda x, w: lax.ragged_dot(x, w, sizes)), x, w)
        return y, *pull_back(dy)

    arguments = [put(wider_mesh, v, *spec) for v, spec in zip((x, w, dy), specs, strict=True)]
    compiled = jax.jit(step, out_shardings=(ROWS, *specs[:2])).lower(*arguments).compile()
    assert elements_sent(compiled) == {
        ("all-to-all", "f32"): 2 * 4 * K,  # x, and its gradient
        ("reduce-scatter", "f32"): 4 * N,
        ("all-gather", "f32"): 16 * N,
    }
    for ours, exact in zip(
        compiled(*arguments), ragged.value_and_gradients(x, w, sizes, dy), strict=True
    ):
        assert_exact(ours, exact)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [(COLUMNS, P(), ROWS), (P(), ROWS, COLUMNS), (P(), P("y", "x"), P("x", "y"))],
)
def test_an_idle_axis_turns_no_exchange_into_a_gather(on_kernels, wider_mesh, a, b, result):
    x, w = integers((64, 16), F32), integers((16, 32), F32)
    arguments = put(wider_mesh, x, *a), put(wider_mesh, w, *b)
    fn = functools.partial(matmul, spec=result)
    compiled = quick_jit(accelerate(fn), out_shardings=result).lower(*arguments).compile()
    assert elements_sent(compiled) == sent(fn, arguments, result)
    assert_exact(compiled(*arguments), np.asarray(x) @ np.asarray(w))


def group_sizes(rows):
    return np.int32([3, 0, 4, 1, 2, 1, 3, 2]) * (rows // 16)


@on("auto")
def test_a_gated_megatron_block(on_kernels, mesh):
    def block(x, gate, up, down):
        return x + matmul(jax.nn.relu(x @ gate) * (x @ up), down, P())

    columns, rows = ((16, 64), COLUMNS, F16), ((64, 16), ROWS, F16)
    arguments = types_of(mesh, ((8, 16), P(), F16), columns, columns, rows)
    assert fused(block, *arguments) == ["relu gate", "c"]
    assert_gradients_send_the_same(block, arguments, (0, 1, 2, 3))


@on("auto", "explicit")
def test_a_fully_sharded_gradient_is_a_reduce_scatter(on_kernels, mesh):
    """Which XLA makes of plain JAX's all-reduce on a GPU, and not on CPUs."""
    arguments = types_of(mesh, ((256, 16), ROWS, F16), ((16, 32), ROWS, F16))
    step = gradient(accelerate(lambda x, w: matmul(x, w, ROWS)), 1)
    expected = {("all-gather", "f16"): 16 * 32, ("reduce-scatter", "f16"): 16 * 32 // 4}
    assert sent(step, arguments, ROWS) == expected


@on("auto")
def test_shard_map_sums_the_gradient_of_a_widened_weight_in_f32(on_kernels, mesh):
    @jax.shard_map(in_specs=(ROWS, P(), P()), out_specs=ROWS)
    def layer(x, w, bias):
        return x.astype(F32) @ w.astype(F32) + bias.astype(F32)

    arguments = types_of(mesh, X, W, VECTOR)
    assert fused(layer, *arguments) == ["bias"]
    assert_gradients_send_the_same(layer, arguments, (1, 2))


def test_a_product_and_one_of_xlas_share_a_gather(on_kernels):
    """Each needs the same part of `dy`. After a bare `jax.reshard`, XLA would abort the process."""

    def step(library):
        return lambda dy, w, x: (
            library.dot_general(dy, w, MATMUL, out_sharding=P("x", "y")),
            jnp.einsum("tk,tn->kn", dy, x, out_sharding=P(None, "y")),
        )

    with jax.set_mesh(mesh := cpu_mesh([EXPLICIT] * 2)):
        arrays = ((64, 32), P(("x", "y"))), ((32, 128), P(None, "y")), ((64, 128), P("x", "y"))
        arguments = types_of(mesh, *((*x, F16) for x in arrays))
        plain = sent(step(lax), arguments)
        assert sent(step(jaxgemm), arguments) == plain
        assert plain["all-gather", "f16"] == 32 * 32
        # An export has no call but the kernel's, and so gathers twice.
        checks = [jax.export.DisabledSafetyCheck.custom_call("jaxgemm_gemm")]
        export = jax.export.export(
            jax.jit(step(jaxgemm)), platforms=["cpu"], disabled_checks=checks
        )
        assert sent(export(*arguments).call, arguments)["all-gather", "f16"] == 2 * 32 * 32


def convolve(library, x, w):
    layout = ("NHWC", "HWIO", "NHWC")
    return library.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout)


DROP_INS = {
    "dot_general": (lambda library, x, w: library.dot_general(x, w, MATMUL), X, W),
    "ragged_dot": (
        lambda library, x, w: library.ragged_dot(x, w, np.int32([24, 40])),
        X,
        ((2, 16, 32), P(), F16),
    ),
    "filter": (convolve, ((4, 4, 4, 8), ROWS, F16), ((1, 1, 8, 8), P(), F16)),
    "channels": (
        convolve,
        ((1, 4, 4, 32), P(None, None, None, "x"), F16),
        ((1, 1, 32, 8), P(None, None, "x"), F16),
    ),
}


@on("auto")
@pytest.mark.parametrize("case", DROP_INS)
def test_the_drop_ins(path, mesh, case):
    fn, *arrays = DROP_INS[case]
    ours, plain = (
        sent(gradient(functools.partial(fn, library), 1), types_of(mesh, *arrays), arrays[1][1])
        for library in (jaxgemm, lax)
    )
    assert ours == plain
    assert set(ours) == {("all-reduce", "f16")}


@on("auto", "explicit")
@pytest.mark.by_gain
def test_a_drop_in_that_is_left_to_xla_on_each_device(on_kernels, mesh):
    def step(library):
        return lambda a, b: library.dot_general(a, b, MATMUL, out_sharding=typed(mesh, P()))

    arguments = types_of(mesh, ((8, 32), COLUMNS, F16), ((32, 8), ROWS, F16))
    compiled = quick_jit(step(jaxgemm)).lower(*arguments).compile()
    assert 'custom_call_target="jaxgemm' not in compiled.as_text()
    assert elements_sent(compiled) == sent(step(lax), arguments) == {("all-reduce", "f16"): 64}


def summed_types(fn, *arguments):
    """On a GPU, with Explicit axes."""
    return re.findall(
        r"stablehlo\.all_reduce.*?-> tensor<[\dx]+(\w+)>", cuda_text(fn, *arguments), re.S
    )


@on("explicit")
@pytest.mark.parametrize(
    ("dtype", "precision", "result", "expected"),
    [
        ("bfloat16", "highest", None, "bf16"),
        ("bfloat16", None, F32, "f32"),
        ("bfloat16", "BF16_BF16_F32", None, "bf16"),
        ("bfloat16", "BF16_BF16_F32", F16, "f32"),  # which JAX converts afterwards
        ("float8_e4m3fn", None, "bfloat16", "bf16"),
        ("int8", None, None, "i8"),
    ],
)
def test_the_sum_has_the_type_of_jaxs_dot(for_h100, mesh, dtype, precision, result, expected):
    def product(dot):
        return lambda a, b: dot(a, b, MATMUL, precision, result, out_sharding=P())

    arguments = types_of(mesh, ((128, 512), COLUMNS, dtype), ((512, 128), ROWS, dtype))
    plain = cuda_text(product(lax.dot_general), *arguments)
    assert re.search(rf"dot_general.*-> tensor<128x128x{expected}>", plain)
    assert summed_types(product(jaxgemm.dot_general), *arguments) == [expected]


@on("explicit")
def test_gemm_sums_in_f32_inside_accelerate_and_in_its_gradient(for_h100, mesh):
    arguments = types_of(mesh, X, W)
    assert summed_types(gradient(accelerate(jaxgemm.gemm), 1), *arguments) == ["f32"]
    assert summed_types(gradient(accelerate(jnp.matmul), 1), *arguments) == ["f16"]


@on("explicit")
def test_explain_names_the_type(native, mesh):
    arguments = types_of(mesh, ((128, 512), COLUMNS, F16), ((512, 128), ROWS, F16))
    fn = accelerate(lambda a, b: matmul(a, b, P()))
    (entry,) = jaxgemm.explain(fn, *arguments, device="H100")
    assert "float16 partial sums" in entry.reason


@on("explicit")
def test_two_sums_are_added_as_they_are(for_h100, mesh):
    """XLA's GPU backend merges their all-reduces, in f32 if they are widened to be added."""

    def both(x, gate, up):
        return jax.nn.relu(x @ gate) * (x @ up)

    def pullback(fn):
        return lambda x, gate, up, dy: jax.vjp(lambda x: fn(x, gate, up), x)[1](dy)

    weight = ((16, 64), COLUMNS, F16)
    arguments = types_of(mesh, ((8, 16), P(), F16), weight, weight, ((8, 64), COLUMNS, F16))
    for fn in (pullback(accelerate(both)), accelerate(pullback(both))):
        assert summed_types(fn, *arguments) == ["f16", "f16"]
        assert "8x16xf32" not in cuda_text(fn, *arguments)


@on("auto")
def test_a_gradient_that_fits_f16_only_with_its_factor(path, mesh):
    def loss(w, x):
        return (x @ w / 1024).astype(F32).sum()

    arguments = put(mesh, full((8, 8), 0, F16)), put(mesh, full((256, 8), 2048, F16), "x")
    assert fused(loss, *arguments) == ["alpha"]
    assert_exact(quick_jit(jax.grad(accelerate(loss)))(*arguments), 512)


def test_bf16_sums_over_eight_devices_are_as_accurate_as_plain(path):
    def layer(x, w, bias):
        return jnp.tanh(x @ w + bias)

    with jax.set_mesh(mesh := cpu_mesh([AUTO], x=8)):
        arguments = put(mesh, array(64, 32), "x"), put(mesh, array(32, 32)), put(mesh, array(32))
        plain = gradient(layer, (1, 2))
        ours = [gradient(accelerate(layer), (1, 2)), accelerate(plain)]
        assert_as_accurate_as_plain(ours, plain, *arguments)

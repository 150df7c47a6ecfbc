"""Codes that the program itself casts and scales, which reach the kernels as they lie."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax import P, lax
from jax.sharding import AxisType, NamedSharding
from support.accelerated import (
    array,
    assert_same_value,
    assert_same_value_and_gradient,
    fused,
    loss_of,
    products,
    run,
    stacked,
)
from support.decoders import (
    BF16,
    E4M3,
    E5M2,
    F32,
    assert_same_gradients_once,
    codes,
    fp8_input,
    fp8_layer,
    in_groups,
    scales,
)
from support.meshes import cpu_mesh

import jaxgemm
from jaxgemm import accelerate, explain

X, C8, C4 = array(64, 128), codes(128, 64), codes(128, 64, dtype="int4")
U4, U8 = codes(128, 64, dtype="uint4"), codes(128, 64, dtype="uint8")
X8, W8 = codes(64, 128, dtype=E4M3, seed=1), codes(128, 64, dtype=E4M3)
COLUMNS, GROUPS, ONE = scales(64), scales(4, 64), scales()
WIDE_GROUPS = scales(4, 64, dtype="float32")


def read(fn, *args):
    """For each product on an H100, the types of its operands. No codes may be written out."""
    explanation = explain(fn, *args, device="H100")
    assert not explanation.dequantizations
    return [" ".join(re.findall(r"(\w+)\[", entry.product)[:2]) for entry in explanation]


def large_steps(fn, *args, size=C8.size):
    """What XLA does to arrays of the weights' size, beside reshapes."""
    eqns = jax.make_jaxpr(accelerate(fn))(*args).eqns
    names = {x.primitive.name for x in eqns if any(y.aval.size == size for y in x.outvars)}
    return names - {"reshape"}


def by_partial_sums(x, c, s, **settings):
    sums = jnp.einsum("mgk,gkn->mgn", x.reshape(-1, 4, 32), c.reshape(4, 32, -1), **settings)
    return (sums * s).sum(1).astype(x.dtype)


SPELLINGS = {  # the codes' type, the program, and its arguments after x
    "tensor": ("i8", lambda x, c, s: x @ (c.astype(BF16) * s), C8, ONE),
    "constant": ("i8", lambda x, c: x @ (0.01 * c.astype(BF16)), C8),
    "columns": ("i8", lambda x, c, s: x @ (s * c), C8, COLUMNS),
    "divided": ("i8", lambda x, c, s: x @ (c.astype(BF16) / (1 / s)), C8, COLUMNS),
    "two scales": ("i4", lambda x, c, s, t: x @ (in_groups(c, s) * t / 0.03), C4, GROUPS, ONE),
    "after": ("i4", lambda x, c, s: x @ c.astype(BF16) * s, C4, COLUMNS),
    "groups": ("i4", lambda x, c, s: x @ in_groups(c, s), C4, GROUPS),
    "zero points": ("u4", lambda x, c, s, z: x @ in_groups(c, s, z), U4, GROUPS, U4[:4]),
    "float zeros": ("u8", lambda x, c, s, z: x @ in_groups(c, s, z), U8, GROUPS, 4000 * GROUPS),
    "one zero": ("u8", lambda x, c, s: x @ ((c.astype("int32") - 128) * s), U8, COLUMNS),
    "byte zero": ("u4", lambda x, c, s: x @ in_groups(c.astype("int8") - 8, s), U4, GROUPS),
    "repeated": ("i8", lambda x, c, s: x @ (c * jnp.repeat(s, 32, 0)), C8, GROUPS),
    "transposed": (
        "i4",
        lambda x, c, s: x @ (c.astype(BF16).reshape(64, 4, 32) * s[..., None]).reshape(64, 128).T,
        *(C4.T, GROUPS.T),
    ),
    "codes transposed": (
        "i8",
        lambda x, c, s: x @ (c.T * jnp.repeat(s, 32, 1).T),
        *(C8.T, GROUPS.T),
    ),
    "stored in groups": (
        "i4",
        lambda x, c, s: jnp.einsum("mgk,gkn", x.reshape(-1, 4, 32), c.astype(BF16) * s[:, None]),
        *(C4.reshape(4, 32, 64), GROUPS),
    ),
    "squares": (
        "f8_e4m3fn",
        lambda x, c, s: x @ (c.astype(F32) * s.repeat(32, 0).repeat(32, 1)).astype(BF16),
        *(W8, WIDE_GROUPS[:, :2]),
    ),
    "mxfp4": (
        "f4_e2m1fn",
        lambda x, c, s: x @ (c.astype(BF16) * jnp.repeat(s, 32, 0).astype(BF16)),
        *(codes(128, 64, dtype="float4_e2m1fn"), scales(4, 64, dtype="float8_e8m0fnu")),
    ),
    "f32 groups": ("i4", lambda x, c, s: (x @ in_groups(c, s)).astype(BF16), C4, WIDE_GROUPS),
    "f32 columns": ("i8", lambda x, c, s: x @ (c * s), C8, WIDE_GROUPS[0]),
    "partial sums": ("i8", by_partial_sums, C8, GROUPS),
    "f32 partial sums": (
        "i8",
        lambda *args: by_partial_sums(*args, preferred_element_type=F32),
        *(C8, WIDE_GROUPS),
    ),
}
DIFFERENTIATED = ("float zeros", "f32 columns", "partial sums")


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_kernel_reads_the_codes_in_place(name):
    code_type, fn, *args = SPELLINGS[name]
    assert read(accelerate(fn), X, *args) in ([f"bf16 {code_type}"], [f"{code_type} bf16"])
    assert not large_steps(fn, X, *args) - {"jaxgemm_product"}


def test_each_spelling_keeps_its_value(on_kernels):
    def fn(x, every):
        return {name: SPELLINGS[name][1](x, *args) for name, args in every.items()}

    assert_same_value(fn, X, {name: args for name, (_, _, *args) in SPELLINGS.items()})


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_gradients_are_the_programs(name):
    code_type, fn, *args = SPELLINGS[name]
    gradients = [jax.grad(loss_of(accelerate(fn))), accelerate(jax.grad(loss_of(fn)))]
    for gradient in gradients[: 1 if "f32" in name else 2]:  # JAX's own sums along that scale
        assert all(code_type in types for types in read(gradient, X, *args))
    assert_same_value_and_gradient(fn, X, *args)


@pytest.mark.parametrize("name", ["f32 groups", "f32 partial sums"])
def test_the_gradient_of_f32_weights_is_not_rounded(name):
    _, fn, c, s = SPELLINGS[name]

    def gradient(fn):  # whose cotangent is exact in bf16
        return jax.grad(lambda s, x: fn(x, c, s).astype(F32).sum())

    ours, plain = (run(gradient(x), s, X) for x in (accelerate(fn), fn))
    assert jnp.linalg.norm(ours - plain) < 1e-5 * jnp.linalg.norm(plain)


def test_float_codes_get_their_gradient():
    def fn(w, x):
        return x @ in_groups(w.astype(E4M3), 16 * GROUPS)

    assert read(accelerate(fn), array(128, 64), X) == ["bf16 f8_e4m3fn"]
    assert_same_value_and_gradient(fn, array(128, 64), X)


NOT_READ = {
    "groups too short": lambda x: x @ in_groups(C4, scales(32, 64)),
    "a scale for each code": lambda x: x @ (C8 * scales(128, 64)),
    "interleaved groups": lambda x: x @ (C8 * jnp.tile(GROUPS, (32, 1))),
    "unlike groups": lambda x: x @ in_groups(C4, GROUPS, C4[:2]),
    "a zero after the scale": lambda x: x @ (C8 * COLUMNS - COLUMNS),
    "rounded and widened": lambda x: x.astype(F32) @ in_groups(C4, WIDE_GROUPS).astype(BF16),
    "f32 weights and result": lambda x: x @ in_groups(C4, WIDE_GROUPS),
    "an addend that may cancel": lambda x: (x @ in_groups(C4, WIDE_GROUPS) - X[:, :64]).astype(
        BF16
    ),
    "highest": lambda x: jnp.matmul(x.astype(F32), C8 * WIDE_GROUPS[0], precision="highest"),
    "where XLA is exact": lambda x: x[:8] @ (C8 * WIDE_GROUPS[0]),
    "codes over a scale's": lambda x: x @ (COLUMNS / C8.astype(BF16)),
}


@pytest.mark.parametrize("fn", NOT_READ.values(), ids=NOT_READ)
def test_anything_else_is_decoded_as_written(fn):
    (types,) = read(accelerate(fn), X)
    assert types.split()[1] in ("bf16", "f32")


def test_a_zero_point_that_wraps_still_does():
    def fn(x, c, z):
        return x @ ((c - z) * COLUMNS)

    assert large_steps(fn, X[:8], U8, U8[0]) == {"sub"}
    assert_same_value(fn, X, U8, U8[0])


def test_the_weights_may_be_on_the_left():
    def fn(x, c, s):
        return jax.vmap(lambda row: jax.nn.gelu(in_groups(c, s).T @ row + s[0]))(x)

    assert read(accelerate(fn), X, C4, GROUPS) == ["i4 bf16"]
    assert_same_value(fn, X, C4, GROUPS)


def test_a_gated_product():
    def fn(x, gate, up, s, t):
        return jax.nn.silu(x @ in_groups(gate, s, C4[:4])) * (x @ in_groups(up, t, C4[4:8]))

    args = X, C4, codes(128, 64, dtype="int4", seed=1), GROUPS, scales(4, 64, seed=1)
    (entry,) = products(accelerate(fn), *args)
    assert "i4" in entry.product and "gate" in " ".join(entry.fused)
    assert_same_value_and_gradient(fn, *args)


def test_gate_and_up_in_one_matrix():
    def fn(x, c, s):
        gate, up = jnp.split(x @ in_groups(c, s), 2, axis=1)
        return jax.nn.silu(gate) * up

    args = X, codes(128, 256, dtype="int4"), scales(4, 256)
    (entry,) = products(accelerate(fn), *args)
    assert "i4" in entry.product and "gate" in " ".join(entry.fused)
    assert_same_value(fn, *args)


def test_a_ragged_product(on_kernels):
    def fn(x, c, s):
        return lax.ragged_dot(x, in_groups(c, s), jnp.array([24, 0, 40]))

    args = X, codes(3, 128, 64, dtype="int4"), scales(3, 4, 64)
    assert read(accelerate(fn), *args) == ["bf16 i4"]
    assert_same_value_and_gradient(fn, *args)


def test_a_loop_reads_each_layer_from_the_stack():
    def fn(x, *stacks):
        return lax.scan(lambda x, own: (jnp.tanh(x @ in_groups(*own)), None), x, stacks)[0]

    args = X[:8], codes(3, 128, 128, dtype="int4"), scales(3, 4, 128)
    assert (read(accelerate(fn), *args), fused(fn, *args)) == (["bf16 i4"], ["tanh"])
    assert stacked(accelerate(fn), *args) == ["b scale"]
    assert_same_value_and_gradient(fn, *args)


def both(x, c, s, t, dtype=BF16):
    return (x.astype(dtype) * s.astype(dtype)) @ (c.astype(dtype) * t.astype(dtype))


@pytest.mark.parametrize(
    ("types", "args"),
    [
        ("i8 i8", (codes(64, 128), C8, scales(64, 1), COLUMNS)),
        ("f8_e4m3fn f8_e4m3fn", (X8, W8, ONE, ONE)),
        # XLA sums none of these in fp8, or none whose result would hide that.
        ("bf16 f8_e4m3fn", (X8, W8, ONE, COLUMNS)),
        ("bf16 f8_e5m2", (X8.astype(E5M2), W8.astype(E5M2), ONE, ONE)),
        ("f32 f8_e4m3fn", (X8, W8, ONE, ONE, F32)),
    ],
)
def test_two_decoded_operands(types, args):
    def fn(*arrays):
        return both(*arrays, *args[4:])

    assert read(accelerate(fn), *args[:4]) == [types]
    assert_same_value(fn, *args[:4])


def test_fp8_blocks_that_are_multiplied_one_by_one():
    def fn(x, c, s, t):
        numbers = ((2,), (1,)), ((1,), (0,))
        sums = lax.dot_general(x.reshape(64, 2, 128), c.reshape(2, 128, 64), numbers, None, BF16)
        return (sums * s.T[:, :, None] * t[:, None]).sum(0)

    args = codes(64, 256, dtype=E4M3), codes(256, 64, dtype=E4M3), scales(64, 2), scales(2, 64)
    (entry,) = products(accelerate(fn), *args)
    assert entry.product == "f8_e4m3fn[64,256] x f8_e4m3fn[256,64] -> bf16[64,64]"
    assert_same_value(fn, *args)


FP8_LAYER = X, array(128, 64, seed=1), *(jnp.full(1, 2.0**-x) for x in (5, 6, 12))


def test_a_layer_whose_casts_have_custom_rules():
    pair, backward = "f8_e4m3fn f8_e4m3fn", "f8_e5m2 f8_e4m3fn"
    both_ways = jax.value_and_grad(loss_of(fp8_layer), (0, 1))
    assert read(accelerate(fp8_layer), *FP8_LAYER) == [pair]
    assert read(accelerate(both_ways), *FP8_LAYER) == [pair, backward, backward]
    outside = jax.value_and_grad(loss_of(accelerate(fp8_layer)), (0, 1))
    assert read(outside, *FP8_LAYER) == [pair, "bf16 bf16", "bf16 bf16"]
    assert_same_value(fp8_layer, *FP8_LAYER)
    assert_same_gradients_once(fp8_layer, *FP8_LAYER)


def test_a_rule_runs_once_for_all_the_products_of_its_result():
    def fn(x, w, scale):
        rounded = fp8_input(w, scale)
        return x @ rounded, jax.vmap(lambda x: (2 * x) @ rounded)(x)

    assert read(accelerate(fn), *FP8_LAYER[:3]) == ["bf16 f8_e4m3fn"] * 2
    assert_same_gradients_once(fn, *FP8_LAYER[:3])


def lowered(fn, *args):
    text = jax.jit(fn).trace(*args).lower(lowering_platforms=("cuda",)).as_text()
    return text.partition("\n")[2]


@pytest.mark.by_gain
def test_it_is_taken_only_where_it_gains(for_h100):
    _, fn, *small = SPELLINGS["zero points"]
    shapes = (8, 8192), (8192, 8192), (64, 8192), (64, 8192)
    large = [jax.ShapeDtypeStruct(x, y.dtype) for x, y in zip(shapes, (X, *small), strict=True)]
    assert "jaxgemm_gemm" in lowered(accelerate(fn), *large)
    assert read(accelerate(fn), *large) == ["bf16 u4"]
    for fn, args in (
        (SPELLINGS["two scales"][1], (X, C4, GROUPS[:1], ONE)),
        (fp8_layer, FP8_LAYER),
    ):
        assert lowered(accelerate(fn), *args) == lowered(fn, *args)


def test_a_kernel_that_is_named_may_rule_it_out():
    with jaxgemm.options(kernel="sm90_wgmma_bf16_128x128x64_*"):
        assert read(accelerate(SPELLINGS["groups"][1]), X, C4, GROUPS) == ["bf16 bf16"]


@pytest.mark.parametrize("axis_type", [AxisType.Explicit, AxisType.Auto, AxisType.Manual])
def test_on_a_mesh(axis_type):
    is_manual = axis_type == AxisType.Manual
    mesh = cpu_mesh([AxisType.Explicit if is_manual else axis_type] * 2, x=2, y=2)
    specs, fn = (P("x"), P(None, "y"), P(None, "y")), SPELLINGS["groups"][1]
    args = jax.device_put(
        (X, C4.astype("int8"), GROUPS), tuple(NamedSharding(mesh, x) for x in specs)
    )
    fn = jax.shard_map(fn, mesh=mesh, in_specs=specs, out_specs=P("x", "y")) if is_manual else fn
    with jax.set_mesh(mesh):
        assert read(accelerate(fn), *args) == ["bf16 i8"]
        (assert_same_value_and_gradient if is_manual else assert_same_value)(fn, *args)

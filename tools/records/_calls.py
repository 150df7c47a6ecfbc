"""The calls of the lowering record. They use public names only, and hold no values."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding

import jaxgemm
from jaxgemm import accelerate, conv_general_dilated, dot_general, gated_gemm, gemm, ragged_dot

DEVICE_COUNT = 8

_TYPES = {
    **{"bf16": "bfloat16", "f16": "float16", "f32": "float32", "c64": "complex64"},
    **{"i4": "int4", "u4": "uint4", "i8": "int8", "u8": "uint8", "i32": "int32"},
    **{"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "e2m1": "float4_e2m1fn"},
}
_ARGUMENT = re.compile(r"(\w+)\[(.*?)\](?:/(\w+)\((.*?)\)(z?))?(?:@(\S+))?")
_NHWC = ("NHWC", "HWIO", "NHWC")
_PRESET = lax.DotAlgorithmPreset

Fn = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Call:
    """`arguments` are written as "bf16[64,K]", where a letter is a symbolic size.

    "/i4(128,1)" after one quantizes it in such blocks, with 0 for a whole axis, and a further "z"
    gives it zero points. "@x,-" splits its axes over those of the mesh.
    """

    name: str
    fn: Fn
    arguments: str
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    mesh: Mesh | None = None

    def make_arguments(self) -> tuple[Any, ...]:
        scope = jax.export.SymbolicScope()
        return tuple(self._argument(text, scope) for text in self.arguments.split())

    def _argument(self, text: str, scope: jax.export.SymbolicScope) -> Any:
        match = _ARGUMENT.fullmatch(text)
        assert match, text
        dtype, sizes, codes, block, has_zeros, axes = match.groups()
        shape, sharding = jax.export.symbolic_shape(sizes, scope=scope), None
        if self.mesh is not None:
            entries = [None if x == "-" else x for x in axes.split(",")] if axes else []
            sharding = NamedSharding(self.mesh, jax.P(*entries))
        array = jax.ShapeDtypeStruct(shape, jnp.dtype(_TYPES[dtype]), sharding=sharding)
        if codes is None:
            return array
        blocks = tuple(int(x) or None for x in block.split(","))
        quantize = partial(jaxgemm.quantize, block=blocks, symmetric=not has_zeros)
        return jax.eval_shape(lambda x: quantize(x, _TYPES[codes]), array)


def _grad(fn: Fn, *argnums: int) -> Fn:
    def loss(*args: Any) -> jax.Array:
        return jnp.square(fn(*args).astype(jnp.float32)).sum()

    return jax.grad(loss, argnums or (0, 1))


def _dot(contracted: Any, batch: Any = ((), ()), **settings: Any) -> Fn:
    return partial(dot_general, dimension_numbers=(contracted, batch), **settings)


def _conv(convolve: Fn = conv_general_dilated, stride: int = 1, **settings: Any) -> Fn:
    settings = {"padding": "SAME", "dimension_numbers": _NHWC, **settings}
    return partial(convolve, window_strides=(stride, stride), **settings)


def _layer(a: Any, b: Any, c: Any, bias: Any, **settings: Any) -> jax.Array:
    return gemm(a, b, c, alpha=0.5, beta=2.0, bias=bias, activation="gelu", **settings)


def _plain_layer(a: Any, b: Any, c: Any, bias: Any) -> jax.Array:
    return jax.nn.gelu(0.5 * (a @ b) + c + bias)


def _plain_gated(x: Any, w_gate: Any, w_up: Any) -> jax.Array:
    return jax.nn.silu(x @ w_gate) * (x @ w_up)


def _siblings(x: Any, *weights: Any) -> list[jax.Array]:
    return [x @ w for w in weights]


def _scanned(x: Any, stack: Any) -> jax.Array:
    return lax.scan(lambda h, w: (jax.nn.relu(h @ w), None), x, stack)[0]


def _gathered(x: Any, w: Any, order: Any) -> jax.Array:
    return gemm(x, w[order])


A, B = "bf16[256,512]", "bf16[512,1024]"
AB, LAYER, GATED = f"{A} {B}", f"{A} {B} bf16[256,1024] bf16[1024]", f"{A} {B} {B}"
W4, W8 = f"{B}/i4(128,1)", f"{B}/i8(0,1)"
A8, B8 = f"{A}/e4m3(1,128)", f"{B}/e4m3(128,128)"
STACK = "bf16[8,512,1024]"
RAGGED = f"{A} {STACK} i32[8]"
IMAGES, FILTER = "bf16[8,32,32,128]", "bf16[3,3,128,128]"
CONV = f"{IMAGES} {FILTER}"
INTERLEAVED = "bf16[8,6,16,10,32] bf16[32,12,16,14,8]"  # whose axes merge into no matrix
_SPREAD_K = ((0, 2, 4), (4, 2, 0))


def _dense() -> Iterator[Call]:
    types = ["bf16 bf16", "f16 f16", "f32 f32", "i8 i8", "u8 i8", "e4m3 e5m2", "c64 c64"]
    types += ["f32 bf16", "bf16 f32", "f16 bf16", "bf16 i8", "f32 i8", "i32 i32", "i4 i4"]
    for a, b in map(str.split, types):
        yield Call(f"{a}_by_{b}", gemm, f"{a}[256,512] {b}[512,1024]")
    for name, arguments in {
        "odd": "bf16[129,257] bf16[257,65]",
        "long_k": "bf16[16,16384] bf16[16384,256]",
        "empty": "bf16[0,512] bf16[512,64]",
        "no_terms": "bf16[64,0] bf16[0,64]",
        "batched": "bf16[4,256,512] bf16[4,512,128]",
        "symbolic": f"bf16[M,512] {B}",
        "symbolic_f32": "f32[M,512] f32[512,1024]",
        "thin_f32": "f32[4096,32] f32[32,4096]",
        "small_and_odd_f32": "f32[130,257] f32[257,131]",
        "inner_i8": "i8[64,1,512] i8[64,512,1]",
        "two_terms": "f32[128,512] bf16[512,4096]",
        "two_joined_terms": "f32[2048,128] bf16[128,4096]",
    }.items():
        yield Call(name, gemm, arguments)
    f32, i8, fp8 = (AB.replace("bf16", x) for x in ("f32", "i8", "e4m3"))
    for name, arguments, settings in [
        ("transposed", "bf16[512,256] bf16[1024,512]", {"transpose_a": True, "transpose_b": True}),
        ("to_f32", AB, {"out_dtype": "float32"}),
        ("long_k_to_f32", "bf16[128,65536] bf16[65536,128]", {"out_dtype": "float32"}),
        ("vector_to_f32", f"bf16[1,512] {B}", {"out_dtype": "float32"}),
        ("to_fp8", AB, {"out_dtype": "float8_e4m3fn"}),
        ("fp8_to_f32", fp8, {"out_dtype": "float32"}),
        ("i8_to_i8", i8, {"out_dtype": "int8"}),
        ("highest", f32, {"precision": "highest"}),
        ("f32_as_bf16", f32, {"precision": _PRESET.BF16_BF16_F32}),
        ("f32_as_bf16_to_fp8", f32, {"precision": "BF16_BF16_F32", "out_dtype": "float8_e5m2"}),
        ("f16_sums", AB.replace("bf16", "f16"), {"precision": _PRESET.F16_F16_F16}),
        ("other_algorithm", AB, {"precision": _PRESET.BF16_BF16_BF16}),
        ("fast_fp8", fp8, {"precision": _PRESET.ANY_F8_ANY_F8_F32_FAST_ACCUM}),
    ]:
        yield Call(name, partial(gemm, **settings), arguments)  # type: ignore[arg-type]
    yield Call("to_c64", _dot(((1,), (0,)), preferred_element_type="complex64"), AB)
    yield Call("minor_batch", _dot(((1,), (0,)), ((2,), (2,))), "bf16[128,256,8] bf16[256,128,8]")
    yield Call("interleaved", _dot(_SPREAD_K), INTERLEAVED)
    yield Call("interleaved_codes", _dot(_SPREAD_K), INTERLEAVED + "/i8(0,1,0,1,0)")


def _epilogues() -> Iterator[Call]:
    for activation in ("relu", "gelu", "gelu_exact", "silu"):
        yield Call(activation, partial(gemm, activation=activation), AB)
    yield Call("all", _layer, LAYER)
    yield Call("all_f32_by_bf16", _layer, LAYER.replace(A, "f32[256,512]"))
    yield Call("all_thin_f32", _layer, "f32[8,512] f32[512,64] f32[8,64] f32[64]")
    yield Call("traced_alpha", lambda a, b, c, x: gemm(a, b, c, alpha=x[0], beta=x[1]), LAYER)
    yield Call("i8", partial(gemm, activation="relu"), "i8[256,512] i8[512,128] i32[256,128]")
    yield Call("gated", gated_gemm, GATED)
    yield Call("gated_f32", gated_gemm, GATED.replace("bf16", "f32"))
    yield Call("gated_unlike", gated_gemm, f"{A} {B} f16[512,1024]")


def _quantized() -> Iterator[Call]:
    weights = ["i4(128,1)", "u4(32,1)z", "i8(0,1)", "i8(64,1)", "e4m3(128,128)", "e2m1(32,1)"]
    for weight in weights:
        yield Call(weight, gemm, f"{A} {B}/{weight}")
    for name, arguments in {
        "decode": f"bf16[1,512] {W4}",
        "on_the_left": f"{A}/i8(1,0) {B}",
        "odd_blocks": f"{A} {B}/i4(24,3)",
        "by_f32": f"f32[256,512] {W4}",
        "f32_codes": "f32[256,512] f32[512,1024]/i8(0,1)",
        "fp8_pair": f"{A8} {B8}",
        "fp8_pair_by_row": f"{A}/e4m3(1,0) {B}/e4m3(0,1)",
        "fp8_pair_short_blocks": f"{A}/e4m3(1,32) {B}/e4m3(32,1)",
        "i8_pair": f"{A}/i8(1,0) {W8}",
        "i8_by_i4": f"{A}/i8(1,0) {W4}",
    }.items():
        yield Call(name, gemm, arguments)
    yield Call("epilogue", _layer, LAYER.replace(B, W4))
    yield Call("epilogue_f32", _layer, LAYER.replace(B, W8).replace("bf16", "f32"))
    yield Call("gated", gated_gemm, f"{A} {W4} {W4}")
    yield Call("gated_unlike", gated_gemm, f"{A} {W4} {W8}")
    yield Call("gated_f32", gated_gemm, f"{A} {W8} {W8}".replace("bf16", "f32"))
    yield Call("gated_pair", gated_gemm, f"{A8} {B8} {B8}")
    yield Call("gathered", _gathered, f"{A} {W8} i32[512]")
    yield Call("dequantize", lambda w: w.dequantize(), W4)
    yield Call("quantize_fp8", partial(jaxgemm.quantize, dtype="float8_e4m3fn", block=(1, 128)), A)


def _ragged() -> Iterator[Call]:
    for name, arguments in {
        "bf16": RAGGED,
        "f32": RAGGED.replace("bf16", "f32"),
        "i8": RAGGED.replace("bf16", "i8"),
        "c64": RAGGED.replace("bf16", "c64"),
        "f32_by_bf16": RAGGED.replace(A, "f32[256,512]"),
        "empty": RAGGED.replace(A, "bf16[0,512]"),
        "symbolic": RAGGED.replace(A, "bf16[M,512]"),
        "i4": f"{A} {STACK}/i4(1,128,1) i32[8]",
        "odd_blocks": f"{A} {STACK}/i4(1,24,3) i32[8]",
        "f32_codes": "f32[256,512] f32[8,512,1024]/i8(1,0,1) i32[8]",
        "narrow_rows": f"{A}/i8(1,0) {STACK} i32[8]",
        "fp8_pair": f"{A8} {STACK}/e4m3(1,128,128) i32[8]",
        "i8_pair": f"{A}/i8(1,0) {STACK}/i8(1,0,1) i32[8]",
    }.items():
        yield Call(name, ragged_dot, arguments)
    yield Call(
        "offset", lambda a, b, n, at: ragged_dot(a, b, n, group_offset=at), f"{RAGGED} i32[1]"
    )
    for name, contracted, ragged, group, arguments in [
        ("depth", ((0,), (0,)), 0, [], f"{A} bf16[256,128] i32[8]"),
        ("groups_last", ((1,), (0,)), 0, [2], f"{A} bf16[512,128,8] i32[8]"),
        ("groups_last_codes", ((1,), (0,)), 0, [2], f"{A} bf16[512,128,8]/i8(0,1,1) i32[8]"),
    ]:
        numbers = lax.RaggedDotDimensionNumbers((contracted, ((), ())), [ragged], group)
        general = partial(jaxgemm.ragged_dot_general, ragged_dot_dimension_numbers=numbers)
        yield Call(name, general, arguments)
    batched = f"bf16[4,256,512] {STACK} i32[4,8]"
    yield Call("vmap", jax.vmap(ragged_dot, (0, None, 0)), batched)
    yield Call("vmap_stack", jax.vmap(ragged_dot, (None, 0, None)), f"{A} bf16[2,8,512,64] i32[8]")
    yield Call("grad_of_vmap", _grad(jax.vmap(ragged_dot, (0, None, 0))), batched)


def _convolutions() -> Iterator[Call]:
    yield Call("bf16", _conv(), CONV)
    yield Call("f32", _conv(), CONV.replace("bf16", "f32"))
    yield Call("strided", _conv(stride=2), CONV)
    yield Call("long_stride", _conv(stride=100_000), CONV)
    yield Call("empty", _conv(), f"bf16[0,32,32,128] {FILTER}")
    yield Call("symbolic", _conv(), f"bf16[N,32,32,128] {FILTER}")
    yield Call("groups", _conv(feature_group_count=2), f"{IMAGES} bf16[3,3,64,128]")
    yield Call("nchw", _conv(dimension_numbers=None), "bf16[8,128,32,32] bf16[128,128,3,3]")
    yield Call("quantized", _conv(), f"{CONV}/i8(0,0,0,1)")
    yield Call("dgrad", partial(jaxgemm.conv_dgrad, input_shape=(8, 32, 32, 128)), CONV)
    yield Call("vmap", jax.vmap(_conv(), (0, None)), f"bf16[2,8,32,32,128] {FILTER}")
    yield Call("vmap_filter", jax.vmap(_conv(), (None, 0)), f"{IMAGES} bf16[2,3,3,128,128]")


def _options() -> Iterator[Call]:
    settings: dict[str, dict[str, Any]] = {
        "any_kernel": {"kernel": "*"},
        "no_such_kernel": {"kernel": "sm00_*"},
        "split_k": {"split_k": 4},
        "batch_invariant": {"batch_invariant": True},
    }
    for setting, options in settings.items():
        yield Call(f"{setting}_dense", gemm, AB, options)
        yield Call(f"{setting}_thin_f32", gemm, "f32[8,512] f32[512,64]", options)
        yield Call(f"{setting}_c64", gemm, AB.replace("bf16", "c64"), options)
        yield Call(f"{setting}_interleaved", _dot(_SPREAD_K), INTERLEAVED, options)
        yield Call(f"{setting}_codes", gemm, f"{A} {B}/i4(24,3)", options)
        yield Call(f"{setting}_ragged", ragged_dot, RAGGED, options)
        yield Call(f"{setting}_conv", _conv(), CONV, options)


def _transformations() -> Iterator[Call]:
    yield Call("grad", _grad(gemm), AB)
    yield Call("grad_f32_result", _grad(partial(gemm, out_dtype="float32")), AB)
    yield Call("grad_epilogue", _grad(_layer, 0, 1, 2, 3), LAYER)
    yield Call("grad_alpha", _grad(lambda a, b, x: gemm(a, b, alpha=x), 0, 2), f"{AB} f32[]")
    yield Call("grad_gated", _grad(gated_gemm, 0, 1, 2), GATED)
    yield Call("grad_quantized", _grad(gemm, 0), f"{A} {W4}")
    yield Call("grad_pair", _grad(gemm, 0), f"e4m3[256,512] {B8}")
    yield Call("grad_scales", _grad_of_scales, f"{A} {W8}")
    yield Call("grad_ragged", _grad(ragged_dot), RAGGED)
    yield Call("grad_conv", _grad(_conv(stride=2)), CONV)
    yield Call("grad_twice", _grad(_grad_of_first(partial(gemm, activation="silu"))), AB)
    yield Call("jvp", lambda *x: jax.jvp(_layer, x, x), LAYER)
    yield Call("vmap", jax.vmap(_layer, (0, None, None, None)), LAYER.replace(A, "bf16[4,256,512]"))
    yield Call("vmap_gated", jax.vmap(gated_gemm, (None, 0, None)), f"{A} {STACK} {B}")
    yield Call("remat", _grad(jax.checkpoint(_layer)), LAYER)
    saving_dots = jax.checkpoint(gated_gemm, policy=jax.checkpoint_policies.dots_saveable)
    yield Call("remat_saving_dots", _grad(saving_dots), GATED)


def _grad_of_scales(x: jax.Array, w: jaxgemm.QuantizedArray) -> Any:
    return jax.grad(lambda w: gemm(x, w).astype(jnp.float32).sum(), allow_int=True)(w).scale


def _grad_of_first(fn: Fn) -> Fn:
    return lambda *args: _grad(fn)(*args)[0]


def _accelerated() -> Iterator[Call]:
    row, square = "bf16[1,1024]", "bf16[1024,1024]"
    programs: list[tuple[str, Fn, str]] = [
        ("matmul", jnp.matmul, AB),
        ("f32", jnp.matmul, AB.replace("bf16", "f32")),
        ("c64", jnp.matmul, AB.replace("bf16", "c64")),
        ("thin_f32", jnp.matmul, "f32[4096,32] f32[32,4096]"),
        ("small_and_odd_f32", jnp.matmul, "f32[130,257] f32[257,131]"),
        ("einsum", partial(jnp.einsum, "bqhd,bkhd->bhqk"), "bf16[2,128,4,64] bf16[2,128,4,64]"),
        ("casts", lambda a, b: (a.astype("float32") @ b.astype("float32")).astype(a.dtype), AB),
        ("epilogue", _plain_layer, LAYER),
        ("gated", _plain_gated, GATED),
        ("quantized", _plain_layer, LAYER.replace(B, W4)),
        ("quantized_gated", _plain_gated, f"{A} {W4} {W4}"),
        ("dequantized", lambda a, b: a @ jnp.tanh(b), f"{A} {W4}"),
        ("siblings", _siblings, f"{row} {square} {square} bf16[1024,256]"),
        ("stack", _scanned, f"{row} bf16[4,1024,1024]"),
        ("stack_of_codes", _scanned, f"{row} bf16[4,1024,1024]/i4(1,128,1)"),
        ("ragged", lax.ragged_dot, RAGGED),
        ("conv", _conv(lax.conv_general_dilated), CONV),
        ("small_conv", _conv(lax.conv_general_dilated), "bf16[8,32,32,16] bf16[3,3,16,16]"),
        ("f32_conv", _conv(lax.conv_general_dilated), CONV.replace("bf16", "f32")),
        ("grad_inside", _grad(_plain_layer, 0, 1, 3), LAYER),
    ]
    for name, fn, arguments in programs:
        yield Call(name, accelerate(fn), arguments)
    for name, fn, arguments in programs[:5]:
        yield Call(f"not_{name}", fn, arguments)
    yield Call("grad_outside", _grad(accelerate(_plain_layer), 0, 1, 3), LAYER)
    yield Call("grad_outside_gated", _grad(accelerate(_plain_gated), 0, 1, 2), GATED)
    yield Call("strict", accelerate(_plain_layer, strict=True), LAYER)
    yield Call("strict_c64", accelerate(jnp.matmul, strict=True), AB.replace("bf16", "c64"))
    yield Call("strict_codes", accelerate(jnp.matmul, strict=True), f"{A} {B}/i4(24,3)")


def _on_mesh(axis_type: AxisType) -> Iterator[Call]:
    devices = np.reshape(jax.devices("cpu")[:DEVICE_COUNT], (2, -1))
    on = partial(Call, mesh=Mesh(devices, ("x", "y"), axis_types=(axis_type,) * 2))
    summed: dict[str, Any] = {"out_sharding": jax.P("x")} if axis_type == AxisType.Explicit else {}
    yield on("rows_and_columns", gemm, f"{A}@x,- {B}@-,y")
    yield on("depth", partial(_layer, **summed), f"{A}@x,y {B}@y,- bf16[256,1024]@x,- bf16[1024]")
    yield on("depth_gated", partial(gated_gemm, **summed), f"{A}@x,y {B}@y,- {B}@y,-")
    yield on("grad", _grad(gemm), f"{A}@x,- {B}@-,y")
    yield on("thin_f32", gemm, "f32[64,512]@x,- f32[512,1024]@-,y")
    yield on("c64", gemm, "c64[256,512]@x,- c64[512,1024]@-,y")
    yield on("quantized", gemm, f"{A}@x,- {W4}@-,y")
    yield on("cut_blocks", partial(gemm, **summed), f"{A}@x,y {B}/i8(256,1)@y,-")
    yield on("ragged", partial(ragged_dot, **summed), f"{A}@x,- {STACK}@y,-,- i32[8]")
    yield on("conv", _conv(**summed), f"{IMAGES}@x,-,-,- {FILTER}@-,-,-,y")
    yield on("conv_split_images", _conv(**summed), f"{IMAGES}@-,x,-,- {FILTER}")
    yield on("accelerate", accelerate(_plain_gated), f"{A}@x,- {B}@-,y {B}@-,y")
    by_hand = jax.shard_map(gemm, in_specs=(jax.P("x"), jax.P(None, "y")), out_specs=jax.P(*"xy"))
    yield on("shard_map", by_hand, f"{A}@x,- {B}@-,y")


def calls() -> Iterator[Call]:
    subjects = {
        "dense": _dense(),
        "epilogue": _epilogues(),
        "quantized": _quantized(),
        "ragged": _ragged(),
        "conv": _convolutions(),
        "options": _options(),
        "transform": _transformations(),
        "accelerate": _accelerated(),
        "explicit": _on_mesh(AxisType.Explicit),
        "auto": _on_mesh(AxisType.Auto),
    }
    for subject, own in subjects.items():
        yield from (dataclasses.replace(x, name=f"{subject}/{x.name}") for x in own)

"""`explain` names every product, and says what would really run it."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from support import integers
from support.meshes import cpu_mesh, put
from support.programs import spec

import jaxgemm
from jaxgemm import gemm

pytestmark = pytest.mark.usefixtures("native")

A, B = spec((256, 128)), spec((128, 512))
SQUARE = spec((128, 128))
MATMUL = (((1,), (0,)), ((), ()))


def explain(fn, *args):
    return jaxgemm.explain(fn, *args, device="H100")


def test_an_entry_has_the_kernel_and_why_not_the_others(native):
    (entry,) = explain(gemm, A, B)
    assert entry.product == "bf16[256,128] x bf16[128,512] -> bf16[256,512]"
    assert entry.kernel.startswith("sm90_wgmma_bf16_")
    assert entry.reason
    assert {entry.kernel, *entry.rejected} == {kernel.name for kernel in native.kernels()}
    assert all(entry.rejected.values())


@pytest.mark.parametrize(
    ("fn", "shapes"),
    [
        (gemm, [(256, 128), (128, 512)]),
        (gemm, [(33, 67), (67, 5)]),
        (
            lambda a, b, c: gemm(a, b, c, alpha=c[0].astype("float32")),
            [(4, 64, 64), (64, 64), (64,)],
        ),
        (jax.vmap(gemm, (2, 0)), [(64, 32, 4), (4, 32, 48)]),
        (jax.value_and_grad(lambda a, b: gemm(a, b).sum(), (0, 1)), [(4, 64, 32), (32, 128)]),
    ],
)
def test_it_names_the_kernels_that_then_run(on_kernels, launched, fn, shapes):
    arguments = [integers(shape, "bfloat16") for shape in shapes]
    predicted = sorted(entry.kernel for entry in jaxgemm.explain(fn, *arguments))
    assert launched.names == []
    jax.block_until_ready(jax.jit(fn)(*arguments))
    assert launched.names == predicted


def test_without_a_gpu_it_says_that_xla_runs_the_product(on_xla):
    (entry,) = jaxgemm.explain(gemm, A, B)
    assert (entry.kernel, entry.rejected) == ("xla", {})
    assert "CPU" in entry.reason


def test_arguments_committed_to_the_cpu_run_there():
    a = jax.device_put(np.ones((8, 8), jnp.bfloat16), jax.devices("cpu")[0])
    assert jaxgemm.explain(gemm, a, a)[0].kernel == "xla"


def test_it_plans_for_the_device_in_options(on_xla):
    with jaxgemm.options(device="H200"):
        assert jaxgemm.explain(gemm, A, B)[0].kernel.startswith("sm90_")
        assert "A100 is not a Hopper" in jaxgemm.explain(gemm, A, B, device="A100")[0].reason


def test_an_unknown_device_is_refused():
    with pytest.raises(ValueError, match="device='B7'"):
        jaxgemm.explain(gemm, A, B, device="B7")


@pytest.mark.parametrize(
    ("fn", "dtypes", "reason"),
    [
        (
            lambda a, b: gemm(a, b, out_dtype="float32"),
            ["int8", "float8_e5m2"],
            "int8 by float8_e5m2",
        ),
        (gemm, ["complex64"] * 2, "complex64 by complex64"),
        (gemm, ["int16", "bfloat16"], "int16 by bfloat16"),
        (lambda a, b: gemm(a, b, out_dtype="float8_e3m4"), ["float16"] * 2, "writes float8_e3m4"),
        (lambda a, b: gemm(a, b, precision="F32_F32_F32"), ["float16"] * 2, "F32_F32_F32"),
        (jnp.matmul, ["bfloat16"] * 2, "JAX's own dot_general"),
        (
            lambda a, b: lax.ragged_dot(a, b[None], jnp.array([8])),
            ["bfloat16"] * 2,
            "JAX's own ragged_dot_general",
        ),
    ],
)
def test_a_product_left_to_xla_has_its_reason(fn, dtypes, reason):
    (entry,) = explain(fn, *(spec((8, 8), dtype) for dtype in dtypes))
    assert entry.kernel == "xla"
    assert reason in entry.reason


@pytest.mark.skipif(
    "reduction_order" not in inspect.signature(lax.dot_general).parameters,
    reason="this jax has no reduction_order",
)
def test_a_reduction_order_is_left_to_xla():
    (entry,) = explain(
        lambda a, b: jaxgemm.dot_general(a, b, MATMUL, reduction_order="unordered"), A, B
    )
    assert (entry.kernel, entry.reason) == ("xla", "no kernel follows a given reduction_order")


@pytest.mark.parametrize(("dtype", "backward"), [("bfloat16", "bf16"), ("float16", "tf32")])
def test_the_backward_products_of_an_f32_result(dtype, backward):
    gradient = jax.grad(lambda a, b: gemm(a, b, out_dtype="float32").sum(), (0, 1))
    entries = explain(gradient, spec((128, 128), dtype), spec((128, 128), dtype))
    assert [entry.kernel.split("_")[2] for entry in entries[1:]] == [backward] * 2


def test_it_mentions_a_transpose():
    (entry,) = explain(jax.vmap(gemm, (2, 0)), spec((64, 32, 4)), spec((4, 32, 48)))
    assert entry.kernel.startswith("sm90_")
    assert "XLA transposes a," in entry.reason
    assert "transposes" not in explain(gemm, A, B)[0].reason


def square(x):
    return gemm(x, x)


custom_jvp = jax.custom_jvp(square)
custom_jvp.defjvp(lambda primals, tangents: (primals[0], jnp.matmul(tangents[0], primals[0])))
custom_vjp = jax.custom_vjp(square)
custom_vjp.defvjp(lambda x: (x, x), lambda x, cotangent: (gemm(cotangent, x[:, :1]) * x,))


@pytest.mark.parametrize(
    ("fn", "inside"),
    [
        (jax.jit(square), [("square",)]),
        (lambda x: lax.scan(lambda x, _: (square(x), None), x, length=3), [("scan",)]),
        (lambda x: lax.cond(x[0, 0] > 0, square, square, x), [("cond",), ("cond",)]),
        (lambda x: lax.while_loop(lambda x: square(x)[0, 0] > 0, square, x), [("while",)] * 2),
        (jax.jit(jax.checkpoint(square)), [("square", "remat")]),
        (custom_jvp, [("custom_jvp_call",)]),
        (custom_vjp, [("custom_vjp_call",)]),
    ],
)
def test_it_looks_inside(fn, inside):
    entries = explain(fn, SQUARE)
    assert [entry.inside for entry in entries] == inside
    assert all(entry.kernel.startswith("sm90_") for entry in entries)


def test_it_shows_the_products_of_custom_derivative_rules():
    (of_jvp,) = explain(jax.grad(lambda x: custom_jvp(x).sum()), SQUARE)
    (of_vjp,) = explain(jax.grad(lambda x: custom_vjp(x).sum()), SQUARE)
    assert of_jvp.kernel == "xla"
    assert of_vjp.product.endswith("bf16[128,1]")


def sharded(axis_type, fn, *specs):
    mesh = AbstractMesh((4,), ("x",), (axis_type,))
    arguments = [
        x.update(sharding=NamedSharding(mesh, s)) for x, s in zip((A, B), specs, strict=True)
    ]
    with jax.sharding.use_abstract_mesh(mesh):
        (entry,) = explain(fn, *arguments)
    return entry


def test_shapes_are_those_of_one_device_where_that_is_known():
    rows = "bf16[64,128] x bf16[128,512] -> bf16[64,512]"
    manual = jax.shard_map(gemm, out_specs=P("x"))
    assert sharded(AxisType.Explicit, manual, P("x"), P()).product == rows
    assert sharded(AxisType.Explicit, gemm, P("x"), P()).product == rows

    summed = sharded(
        AxisType.Explicit, lambda a, b: gemm(a, b, out_sharding=P()), P(None, "x"), P("x")
    )
    assert summed.product == "bf16[256,32] x bf16[32,512] -> f32[256,512]"
    assert "K is split over 'x'" in summed.reason
    assert "Auto mesh axes" in sharded(AxisType.Auto, gemm, P("x"), P()).reason


def test_arguments_are_pytrees_whose_other_leaves_stay_static():
    def fn(parameters, layers, name):
        return [gemm(parameters[name], parameters[name]) for _ in range(layers)]

    assert len(explain(fn, {"w": np.ones((8, 8), np.float16)}, 3, "w")) == 3


def test_it_can_be_called_on_tracers(on_xla):
    seen = []
    jax.eval_shape(lambda a, b: seen.extend(jaxgemm.explain(gemm, a, b)), A, B)
    assert [entry.kernel for entry in seen] == ["xla"]


def test_it_prints_as_a_table():
    explanation = explain(lambda a, b: jax.jit(jnp.matmul)(gemm(a, b), b.T), A, B)
    header, first, *reason, second, _ = str(explanation).partition("\n\n")[2].splitlines()
    assert header.split() == ["#", "product", "kernel", "inside"]
    assert first.index(explanation[0].kernel) == second.index("xla") == header.index("kernel")
    assert " ".join(map(str.strip, reason)).startswith(explanation[0].reason.replace("; ", " "))
    assert list(explanation[1:]) == [explanation[-1]]
    assert str(explain(jnp.sin, A)) == "No products."


def test_it_shows_what_is_fused_and_where_a_product_was_written():
    def layer(a, b):
        return gemm(a, b, bias=b[0], activation="gelu", alpha=2), jaxgemm.gated_gemm(a, b, b)

    explanation = explain(layer, A, B)
    assert [entry.fused for entry in explanation] == [("alpha", "bias", "gelu"), ("silu", "gate")]
    header, first, *_ = str(explanation).partition("\n\n")[2].splitlines()
    assert first.index("alpha, bias, gelu") == header.index("fused")
    gradient = jax.grad(lambda a, b: layer(a, b)[1].sum())
    assert explain(gradient, A, B)[1].fused == ("silu", "gate", "saved")
    assert "test_products.py" in explain(lambda a, b: a @ b, A, B)[0].place


def test_it_lists_the_operands_that_xla_dequantizes(on_xla):
    weight = jax.eval_shape(lambda w: jaxgemm.quantize(w, "int4", block=(32, 1)), B)
    (found,) = explain(gemm, spec(A.shape, "float32"), weight).dequantizations
    assert found.reason.startswith("XLA dequantizes b") and "i4[128,512]" in found.array
    assert explain(gemm, A, weight).dequantizations == ()
    assert jaxgemm.explain(gemm, A, weight).dequantizations == ()


def test_each_misaligned_array_gets_its_own_line():
    with jaxgemm.options(kernel="*_padded_*"):
        explanation = explain(gemm, spec((4096, 4092)), spec((4092, 4090)))
    lines = [line.strip() for line in str(explanation).splitlines()[2:]]
    advice = [line for line in lines if line.startswith("the row pitch of")]
    assert [line.split()[4] for line in advice] == ["a", "b", "the"]
    assert "K = 4096" in advice[0]
    assert "N = 4096" in advice[1]
    assert any(line.startswith("misalignment costs") for line in lines)
    assert f"{explanation[0].workspace_bytes:,} bytes of workspace" in lines[-1]
    assert max(map(len, lines)) < 100


def test_a_deep_product_is_split_unless_that_is_forbidden():
    operands = spec((128, 65536)), spec((65536, 128))
    assert explain(gemm, *operands)[0].split_k > 1
    with jaxgemm.options(split_k=1):
        assert explain(gemm, *operands)[0].split_k == 1


@pytest.mark.parametrize("why", ["whole sums", "is dequantized"])
def test_a_gated_product_that_takes_two_kernels_has_two_entries(on_kernels, launched, why):
    x, w = integers((8, 128), "bfloat16"), integers((128, 32), "bfloat16")
    devices = 1
    if why == "whole sums":
        mesh = cpu_mesh([AxisType.Explicit], x=(devices := 2))
        x, w, placed = put(mesh, x, None, "x"), put(mesh, w, "x"), NamedSharding(mesh, P())
    else:
        w, placed = jaxgemm.quantize(w, "int4", block=(8, 1)), None

    def gated(x, gate, up):
        return jaxgemm.gated_gemm(x, gate, up, out_sharding=placed)

    entries = explain(gated, x, w, w)
    assert [(why in entry.reason, entry.fused) for entry in entries] == [(True, ())] * 2
    jax.block_until_ready(jax.jit(gated)(x, w, w))
    assert launched.names == [entry.kernel for entry in entries] * devices

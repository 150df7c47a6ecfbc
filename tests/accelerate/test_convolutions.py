"""`lax.conv_general_dilated` under `accelerate`. The classes that it takes are set by each test."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from support import assert_all_exact, assert_exact
from support.accelerated import array, assert_same_value_and_gradient, int4
from support.meshes import cpu_mesh
from support.programs import cuda_ops

import jaxgemm
from jaxgemm import accelerate, explain
from jaxgemm._accelerate.fold import convolutions
from jaxgemm._accelerate.fold.convolutions import ConvClass, beats_cudnn
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain
from tools.fuzz.oracles.conv import Case

SAME = ((1, 1), (1, 1))
STRIDED = Case((2, 7, 6, 8), (3, 2), 16, (2, 1), SAME)
POINTWISE = Case((2, 4, 5, 8), (1, 1), 16, (2, 2))
TRANSPOSED = Case((2, 4, 3, 8), (3, 3), 16, (1, 1), SAME, (2, 2))


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """The classes that were judged. A 1x1 is taken only if it has fewer channels out than in.

    So a 1x1 layer that adds channels is left to XLA, and its data gradient is taken.
    """
    classes = []

    def rule(conv):
        classes.append(conv)
        return conv.taps != (1, 1) or conv.channels_written < conv.channels_read

    monkeypatch.setattr(convolutions, "beats_cudnn", rule)
    return classes


def layer(case):
    return functools.partial(case.call, lax.conv_general_dilated)


def both_ways(case, **settings):
    """Its value and gradients, with the derivative taken inside `accelerate`, and outside."""
    inside = accelerate(lambda *xs: case.vjp(lax.conv_general_dilated, *xs), **settings)
    return inside, lambda *xs: case.vjp(accelerate(lax.conv_general_dilated, **settings), *xs)


def routes(fn, *args, device="H100"):
    """For each convolution, its kernel's form or the reason for XLA."""
    entries = explain(fn, *args, device=device)
    return sorted(x.reason if x.kernel == "xla" else x.kernel.split("_")[-2] for x in entries)


FILTER_GRADIENT = "no kernel computes a filter gradient, or its derivatives"
NOT_FASTER = "it is not in a class where the kernels are faster than cuDNN"


@pytest.mark.parametrize(
    ("case", "forward"), [(STRIDED, "fprop"), (TRANSPOSED, "fprop"), (POINTWISE, NOT_FASTER)]
)
def test_value_and_gradients_with_the_filter_read_in_place(on_kernels, launched, case, forward):
    operands = case.operands()
    inside, outside = both_ways(case, strict=True)
    for fn in (inside, outside) if forward == "fprop" else (inside,):  # what is left stays JAX's
        assert routes(fn, *operands) == ["dgrad", forward, FILTER_GRADIENT]
        assert not cuda_ops(fn, *operands)["reverse"]
        launched.clear()
        assert_all_exact(jax.jit(fn)(*operands), case.value_and_gradients(*operands))
        assert len(launched.names) == 1 + (forward == "fprop")


def test_the_rule_is_given_the_sizes_and_a_data_gradient_has_its_forward_strides(asked):
    for case in (STRIDED, TRANSPOSED):
        jax.eval_shape(both_ways(case)[0], *case.operands())
    assert asked == [
        ConvClass((3, 2), (2, 1), 8, 16, 2 * 4 * 7),
        ConvClass((3, 2), (2, 1), 16, 8, 2 * 7 * 6),
        ConvClass((3, 3), (2, 2), 8, 16, 2 * 7 * 5),
        ConvClass((3, 3), (2, 2), 16, 8, 2 * 4 * 3),
    ]


def test_the_rule_takes_a_strided_data_gradient_and_leaves_an_rgb_stem():
    assert beats_cudnn(ConvClass((3, 3), (2, 2), 128, 128, 64 * 56 * 56))
    assert not beats_cudnn(ConvClass((7, 7), (2, 2), 3, 64, 64 * 112 * 112))
    taken = ConvClass((3, 3), (1, 1), 512, 256, 128 * 14 * 14)
    assert beats_cudnn(taken)
    others = [{"strides": (3, 3)}, {"pixels": 196}, {"channels_read": 520}, {"taps": (1, 1)}]
    assert not any(beats_cudnn(taken._replace(**change)) for change in others)


@pytest.mark.parametrize(
    ("rearrange", "copies"),
    [
        (lambda w: jnp.flip(jnp.flip(w, 0).mT, 1), 0),
        (lambda w: jnp.flip(jnp.flip(w, (0, 1)), (0, 1)), 0),
        (lambda w: jnp.flip(w, 0), 1),
        (lambda w: jnp.flip(w, (0, 1, 3)), 1),
        (lambda w: jnp.flip(w.swapaxes(0, 1), (0, 1)), 1),
    ],
    ids=["flipped and transposed", "flipped twice", "one axis", "channels too", "H for W"],
)
def test_only_what_the_kernels_can_do_to_a_filter_is_folded(on_kernels, rearrange, copies):
    case = Case((2, 5, 6, 8), (3, 3), 8, (2, 1), SAME)
    x, w, _ = case.operands()
    fn = accelerate(lambda x, w: layer(case)(x, rearrange(w)))
    ops = cuda_ops(fn, x, w)
    assert (ops["jaxgemm_conv"], ops["reverse"] + ops["transpose"]) == (1, copies)
    assert_exact(jax.jit(fn)(x, w), case.forward(x, rearrange(w)))


def test_a_class_that_is_not_taken_reaches_xla_as_it_was_written(monkeypatch):
    monkeypatch.setattr(convolutions, "beats_cudnn", lambda conv: False)
    operands = STRIDED.operands()
    plain = cuda_ops(lambda *xs: STRIDED.vjp(lax.conv_general_dilated, *xs), *operands)
    for fn, last in zip(
        both_ways(STRIDED, strict=True), (FILTER_GRADIENT, NOT_FASTER), strict=True
    ):
        assert routes(fn, *operands) == [NOT_FASTER, NOT_FASTER, last]
        assert cuda_ops(fn, *operands) == plain


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x, w: layer(POINTWISE)(x.astype("f"), w.astype("f")), "convolves float32"),
        (lambda x, w: lax.conv(x.mT, w.reshape(8, 4, 2, 2), (1, 1), "SAME"), "layout is NCHW"),
        (lambda x, w: layer(POINTWISE)(x, w[:, :, :4], feature_group_count=2), "grouped"),
    ],
)
def test_one_with_no_kernel_is_explained_and_strict_refuses_it(fn, reason):
    args = array(*POINTWISE.input_shape), array(*POINTWISE.filter_shape)
    assert_same_value_and_gradient(fn, *args)
    (route,) = routes(accelerate(fn), *args)
    assert reason in route
    with pytest.raises(ValueError, match=f"is left to XLA: .*{reason}"):
        accelerate(fn, strict=True)(jnp.tile(args[0], (4096, 1, 1, 1)), args[1])


def test_another_gpu_and_a_quantized_filter_are_explained():
    fn, (x, w, _) = accelerate(layer(STRIDED)), STRIDED.operands()
    assert "not a Hopper GPU" in routes(fn, x, w, device="A100")[0]
    q = int4(*w.shape, block=(8, 1))
    assert len(explain(fn, x, q, device="H100").dequantizations) == 1
    assert_as_accurate_as_plain(fn, layer(STRIDED), x, q)


def test_options_that_demand_the_kernels_override_the_rule():
    with jaxgemm.options(batch_invariant=True):
        for fn in both_ways(POINTWISE):
            assert routes(fn, *POINTWISE.operands()) == ["dgrad", "fprop", FILTER_GRADIENT]


def test_strict_lets_an_empty_convolution_or_ragged_product_pass():
    def empty(x, w):
        sizes = np.zeros(2, np.int32)
        return layer(STRIDED)(x[:0], w), lax.ragged_dot(x[0, 0, :0], w[0], sizes)

    results = jax.eval_shape(accelerate(empty, strict=True), *STRIDED.operands()[:2])
    assert [x.shape for x in results] == [(0, 4, 7, 16), (0, 16)]


def test_inside_scan_checkpoint_and_shard_map_and_under_vmap():
    case, mesh = Case((1, 4, 4, 16), padding=SAME), cpu_mesh([jax.sharding.AxisType.Auto], x=2)

    @jax.checkpoint
    def block(x, w):
        narrow = layer(case)(x, w)
        widen = layer(Case(narrow.shape, (1, 1), 16))
        return jnp.tanh(widen(narrow, w[0, 0].reshape(1, 1, 8, 16))), None

    @jax.shard_map(mesh=mesh, in_specs=(P("x"), P()), out_specs=P("x"))
    def model(x, stack):
        return lax.scan(block, x, stack)[0]

    x, stack = array(2, 4, 4, 16), array(2, 3, 3, 16, 8) / 4
    assert_same_value_and_gradient(model, x, stack)
    assert routes(accelerate(model), x, stack) == ["fprop", NOT_FASTER]
    mapped = [jax.vmap(fn, (0, None)) for fn in (accelerate(block), block)]
    assert routes(mapped[0], x[:, None], stack[0]) == ["fprop", NOT_FASTER]
    assert_as_accurate_as_plain(*mapped, x[:, None], stack[0])


def test_a_batch_and_filters_that_are_split_over_explicit_axes(on_kernels, launched):
    mesh = cpu_mesh([jax.sharding.AxisType.Explicit] * 2, x=2, y=2)
    specs = P("x"), P(None, None, None, "y"), P("x", None, None, "y")
    operands, expected = STRIDED.operands(), STRIDED.value_and_gradients(*STRIDED.operands())

    def value_and_gradients(x, w, dy):
        return STRIDED.vjp(lax.conv_general_dilated, x, w, dy, out_sharding=specs[2])

    with jax.set_mesh(mesh):
        placed = [jax.device_put(x, spec) for x, spec in zip(operands, specs, strict=True)]
        results = jax.jit(accelerate(value_and_gradients, strict=True))(*placed)
    assert len(launched.names) == 2 * mesh.size
    assert_all_exact(results[:2], expected[:2])
    assert results[0].sharding.spec == specs[2]


def test_flax_layers():
    nn, settings = pytest.importorskip("flax.linen", exc_type=ImportError), {"dtype": jnp.bfloat16}
    model = nn.Sequential(
        [
            nn.Conv(16, (3, 3), (2, 2), **settings),
            nn.ConvTranspose(8, (4, 4), (2, 2), **settings),
            nn.ConvTranspose(8, (3, 3), (2, 2), transpose_kernel=True, **settings),
        ]
    )
    x = array(2, 6, 6, 8)
    leaves, tree = jax.tree.flatten(jax.eval_shape(model.init, jax.random.key(0), x))
    params = [array(*leaf.shape, dtype="float32") for leaf in leaves]

    def apply(x, *params):
        return model.apply(jax.tree.unflatten(tree, params), x)

    assert_same_value_and_gradient(apply, x, *params)
    step = accelerate(jax.value_and_grad(lambda xs: apply(*xs).sum()), strict=True)
    assert routes(step, [x, *params]) == ["dgrad"] * 3 + ["fprop"] * 3 + [FILTER_GRADIENT] * 3
    assert not cuda_ops(accelerate(apply), x, *params)["reverse"]

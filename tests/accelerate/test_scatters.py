"""Around a ragged product, gathers take the place of scatters by a known permutation."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from support.accelerated import array, assert_same_value_and_gradient, loss_of, run
from support.meshes import AUTO, EXPLICIT, cpu_mesh
from support.programs import scatters_of_rows

from jaxgemm import accelerate

TOKENS, K, WIDTH, EXPERTS = 8, 3, 16, 4
ROWS = TOKENS * K
CHOICES = np.random.default_rng(0).integers(EXPERTS, size=(TOKENS, K), dtype=np.int32)

DISPATCHES = {
    "index": lambda x, order: x[order // K],
    "take": lambda x, order: jnp.take(x, order // K, axis=0),
    "repeat": lambda x, order: jnp.repeat(x, K, axis=0)[order],
    "along": lambda x, order: jnp.take_along_axis(x, (order // K)[:, None], axis=0),
    "tokens": lambda x, order: x[jnp.repeat(jnp.arange(TOKENS), K)[order]],
    "remainder": lambda x, order: x[order % TOKENS],
}


def weighted(y, shares):
    return (y.reshape(TOKENS, K, -1) * shares[..., None]).sum(1)


def inverse(order):
    return jnp.zeros_like(order).at[order].set(jnp.arange(ROWS))


COMBINES = {
    "argsort": lambda y, order, s: weighted(y[jnp.argsort(order)], s),
    "inverse": lambda y, order, s: weighted(y[inverse(order)], s),
    "set": lambda y, order, s: weighted(jnp.zeros_like(y).at[order].set(y), s),
    "einsum": lambda y, order, s: jnp.einsum(
        "tkd,tk->td", jnp.take(y, jnp.argsort(order), axis=0).reshape(TOKENS, K, -1), s
    ),
    "add": lambda y, order, s: y[:TOKENS].at[order // K].add(y * s.ravel()[order, None]),
    "segments": lambda y, order, s: jax.ops.segment_sum(y * s.ravel()[order, None], order // K, 8),
}


def layer(x, w, shares, choices, dispatch="index", combine="argsort", inner=lambda fn: fn):
    order = jnp.argsort(choices.ravel())
    sizes = jnp.bincount(choices.ravel(), length=EXPERTS)
    y = inner(lax.ragged_dot)(DISPATCHES[dispatch](x, order), w, sizes)
    return COMBINES[combine](y, order, shares)


def arguments(dtype="float32", batch=()):
    shapes = (TOKENS, WIDTH), (EXPERTS, WIDTH, WIDTH), (TOKENS, K)
    floats = [array(*batch, *x, seed=seed, dtype=dtype) for seed, x in enumerate(shapes)]
    choices = np.random.default_rng(0).integers(EXPERTS, size=(*batch, TOKENS, K), dtype=np.int32)
    return *floats, choices


def gradient(fn):
    return jax.value_and_grad(loss_of(fn), (0, 1, 2))


def assert_close(ours, plain):
    for x, y in zip(jax.tree.leaves(ours), jax.tree.leaves(plain), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-4)


def assert_trains_without_scatters(fn, *args):
    def both(*args):
        return gradient(accelerate(fn))(*args), accelerate(gradient(fn))(*args)

    assert scatters_of_rows(gradient(fn), *args)
    assert not scatters_of_rows(both, *args)
    assert_close(run(both, *args), [run(gradient(fn), *args)] * 2)


@pytest.mark.parametrize(("dispatch", "combine"), list(zip(DISPATCHES, COMBINES, strict=True)))
def test_spellings(dispatch, combine):
    fn = functools.partial(layer, dispatch=dispatch, combine=combine)
    assert_trains_without_scatters(fn, *arguments())


def test_bf16_is_no_less_accurate():
    assert_same_value_and_gradient(functools.partial(layer, combine="add"), *arguments("bfloat16"))


def test_rows_are_summed_in_f32():
    def total(y, w, choices):
        order = jnp.argsort(choices.ravel())
        same = lax.ragged_dot(y[order], w, jnp.array([ROWS]))
        return jax.ops.segment_sum(same, order // K, TOKENS)

    y = jnp.tile(jnp.array([[256], [1], [1]], "bfloat16"), (TOKENS, WIDTH))
    assert (run(accelerate(total), y, jnp.eye(WIDTH, dtype="bfloat16")[None], CHOICES) == 258).all()


def scanned(fn):
    return lambda x, *stacks: lax.scan(lambda x, each: (fn(x, *each), None), x[0], stacks)[0]


def in_jits(x, w, shares, choices):
    """None of which holds both a product and a scatter."""
    order = jax.checkpoint(jnp.argsort)(choices.ravel())
    rows = jax.checkpoint(DISPATCHES["take"])(x, order)
    y = jax.jit(lax.ragged_dot)(rows, w, jnp.bincount(choices.ravel(), length=EXPERTS))
    return jax.checkpoint(COMBINES["argsort"])(y, order, shares)


@pytest.mark.parametrize(
    ("fn", "batch"),
    [
        pytest.param(jax.jit(layer), (), id="jit"),
        pytest.param(jax.checkpoint(layer), (), id="remat"),
        pytest.param(in_jits, (), id="apart"),
        pytest.param(scanned(layer), (2,), id="scan"),
        pytest.param(scanned(jax.checkpoint(layer)), (2,), id="scan-remat"),
    ],
)
def test_indices_are_followed_through_calls(fn, batch):
    assert_trains_without_scatters(fn, *arguments(batch=batch))


def test_vmap_inside():
    fn, args = jax.vmap(functools.partial(layer, combine="segments")), arguments(batch=(2,))
    assert not scatters_of_rows(accelerate(fn), *args)
    assert not scatters_of_rows(gradient(accelerate(fn)), *args)
    assert_close(run(accelerate(fn), *args), run(fn, *args))


@pytest.mark.parametrize("axes", [(0, 0, 0, 0), (0, None, None, None), (None, None, None, 0)])
def test_vmap_outside(axes):
    args = [
        x[0] if axis is None else x for x, axis in zip(arguments(batch=(2,)), axes, strict=True)
    ]
    ours = jax.vmap(gradient(accelerate(layer)), axes)
    assert not scatters_of_rows(ours, *args)
    last = [x if axis is None else x[-1] for x, axis in zip(args, axes, strict=True)]
    assert_close(jax.tree.map(lambda x: x[-1], run(ours, *args)), run(gradient(layer), *last))


def test_jvp_and_remat_outside():
    *floats, choices = arguments()
    fn = functools.partial(layer, choices=choices, combine="add")

    def derivatives(fn, *floats):
        return jax.jvp(fn, floats, floats), gradient(jax.checkpoint(fn))(*floats)

    ours, plain = (functools.partial(derivatives, x) for x in (accelerate(fn), fn))
    assert not scatters_of_rows(ours, *floats)
    assert_close(run(ours, *floats), run(plain, *floats))


def carried(order):
    return lax.scan(lambda index, _: (index // 2, index), order, length=2)[1][1]


@pytest.mark.parametrize(
    "index",
    [
        lambda order: order // (K + 2),
        lambda order: order // (2 * K),  # even, but of half the tokens
        lambda order: order // K + 1,
        lambda order: jnp.minimum(order, TOKENS - 1),
        lambda order: (order + jnp.argsort(order)) % TOKENS,
        lambda order: jnp.sort(CHOICES.ravel()),
        lambda order: jnp.argsort(order.reshape(TOKENS, K), axis=0).ravel()[order] // 2,
        lambda order: carried(order) // K,
    ],
)
def test_other_indices_keep_their_scatter(index):
    def fn(y, w, choices):
        y = lax.ragged_dot(y, w, jnp.array([5, 0, 9, 10]))
        return y[:TOKENS].at[index(jnp.argsort(choices.ravel()))].add(y)

    assert scatters_of_rows(accelerate(fn), array(ROWS, WIDTH), arguments("bfloat16")[1], CHOICES)


def test_an_applied_function_is_no_assignment():
    def fn(y, w, choices):
        y = lax.ragged_dot(y, w, jnp.array([5, 0, 9, 10]))
        return y.at[jnp.argsort(choices.ravel())].apply(jnp.sin)

    args = array(ROWS, WIDTH, dtype="float32"), arguments()[1], CHOICES
    assert_close(run(accelerate(fn), *args), run(fn, *args))


def lowered(fn, *args, **shardings):
    return jax.jit(lambda *args: fn(*args), **shardings).lower(*args)


@pytest.mark.parametrize("inner", [lambda fn: fn, jax.jit, lambda _: lambda x, w, sizes: x @ w[0]])
def test_a_program_with_nothing_taken_is_untouched(inner):
    fn, args = gradient(functools.partial(layer, inner=inner)), arguments()
    ours = accelerate(fn, where=lambda product: False)
    assert lowered(ours, *args).as_text() == lowered(fn, *args).as_text()


def test_the_programs_own_inverse_is_used():
    step = gradient(accelerate(functools.partial(layer, combine="inverse")))
    assert lowered(step, *arguments()).as_text().count("stablehlo.sort") == 1


def test_scatters_stay_where_xla_splits_the_program():
    mesh, args = cpu_mesh((AUTO,), x=2), arguments()
    split = [jax.NamedSharding(mesh, P("x"))] * 4
    for step in (gradient(accelerate(layer)), accelerate(gradient(layer))):
        assert "move_rows" not in str(jax.make_jaxpr(step)(*jax.device_put(list(args), split)))
        # These shardings do not show while it is traced.
        hidden = jax.jit(step, in_shardings=split)
        assert len(scatters_of_rows(hidden, *args)) == 2
    assert_close(hidden(*args), run(gradient(layer), *args))


def test_each_shard_of_a_shard_map_gathers():
    x, w, shares, choices = arguments(batch=(2,))
    args = np.concatenate(x), w[0], np.concatenate(shares), np.concatenate(choices)
    specs = P("x"), P(), P("x"), P("x")

    def each(x, w, *routing):
        return layer(x, lax.pcast(w, "x", to="varying"), *routing)

    with jax.set_mesh(cpu_mesh((EXPLICIT,), x=2)):
        fn = jax.shard_map(each, in_specs=specs, out_specs=P("x"))
        args = jax.device_put(args, specs)
        assert not scatters_of_rows(gradient(accelerate(fn)), *args)
        assert_close(jax.jit(gradient(accelerate(fn)))(*args), jax.jit(gradient(fn))(*args))

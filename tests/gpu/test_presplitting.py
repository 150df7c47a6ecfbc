"""Full f32 that is split before a loop gives the bits of that which is split in every turn."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.modes import SPLIT_F32
from support.presplit import FORMS, multiplied, product_of

from jaxgemm import accelerate
from jaxgemm._timer.trace import device_events

pytestmark = pytest.mark.gpu

TURNS = 6


def bits(x):
    return np.asarray(x).view(np.uint32)


def lines_of_many_sizes(subscripts, shapes):
    """So that a note that is read for another line shows."""
    rng, (operands, result) = np.random.default_rng(0), subscripts.split("->")
    for labels, shape in zip(operands.split(","), shapes, strict=True):
        lines = [size if x in result else 1 for x, size in zip(labels, shape, strict=True)]
        yield np.float32(rng.standard_normal(shape) * 2.0 ** rng.integers(-20, 21, lines))


@pytest.mark.parametrize(("subscripts", "shapes", "role"), FORMS.values(), ids=FORMS)
def test_each_form_keeps_its_bits(subscripts, shapes, role, launched):
    a, b = lines_of_many_sizes(subscripts, shapes)
    result, name = multiplied(subscripts, a, b, role)
    np.testing.assert_array_equal(bits(result), bits(product_of(subscripts)(a, b)))
    assert launched.names == [name, name] and launched.names_match(SPLIT_F32.glob)


def test_the_exact_kernel_still_takes_the_tiles_in_doubt():
    _, b = lines_of_many_sizes("mk,kn->mn", [(136, 64), (64, 72)])
    one_hot = np.eye(136, 64, dtype=np.float32)
    np.testing.assert_array_equal(multiplied("mk,kn->mn", one_hot, b, "a")[0], one_hot @ b)


@pytest.mark.by_gain
@pytest.mark.parametrize("role", ["a", "b"])
def test_a_loop_splits_its_matrix_once(role, launched):
    def step(x, w):
        return jnp.dot(*((w, x) if role == "a" else (x, w)), precision="highest")

    def looped(body):
        return lambda x, w: lax.fori_loop(0, TURNS, lambda _, x: body(x, w), x)

    rng = np.random.default_rng(0)
    x = jnp.asarray(rng.standard_normal((4096, 256) if role == "a" else (256, 4096), np.float32))
    w = jnp.asarray(rng.standard_normal((4096, 4096), np.float32) / 64)
    hoisted, usual = jax.jit(accelerate(looped(step))), jax.jit(looped(accelerate(step)))
    text = hoisted.lower(x, w).as_text()
    assert text.count("custom_call @jaxgemm_presplit") == 1 and f'presplit = "{role}"' in text

    # Again with other values, since a replayed graph must clear the notes.
    for matrix in (w, w.T / 2):
        np.testing.assert_array_equal(bits(hoisted(x, matrix)), bits(usual(x, matrix)))
    assert len(set(launched.names)) == 1 and launched.names_match(SPLIT_F32.glob)

    calls = [lambda fn=fn: fn(x, w).block_until_ready() for fn in (hoisted, usual)]
    ours, theirs = (
        [event.end_ns - event.start_ns for event in events if "repack" in event.name]
        for events in device_events(calls)
    )
    # Two passes come before the loop. Those in each turn have only a 17th of the bytes left.
    assert (len(ours), len(theirs)) == (2 + 2 * TURNS, 2 * TURNS)
    assert sum(ours[2:]) < sum(theirs) / 2

"""The handlers of an operand that is split beforehand. On a CPU, its terms are its values."""

import jax
import numpy as np
import pytest
from support.presplit import FORMS, call_of, multiplied, product_of, whole_numbers
from support.programs import spec

from jaxgemm._base.options import current_options
from jaxgemm._primitives.presplit import presplit
from jaxgemm._primitives.siblings import handing_terms


@pytest.mark.parametrize(("subscripts", "shapes", "role"), FORMS.values(), ids=FORMS)
def test_the_product_reads_the_terms(subscripts, shapes, role, on_kernels, launched):
    given, other = (dict(zip("ab", whole_numbers(shapes, x), strict=True)) for x in (0, 1))
    result, name = multiplied(subscripts, *given.values(), role, split_from=other[role])
    expected = np.einsum(subscripts, *{**given, role: other[role]}.values())
    np.testing.assert_array_equal(result, expected)
    assert launched.names == [name] and "_split_" in name


def plan(native, presplit, m=256, k=4096, n=4096, result=(0, 1), device="H100", **settings):
    labels = {"a": (result[0], 2), "b": (2, result[1]), "d": (0, 1)}
    sizes = {result[0]: m, result[1]: n, 2: k}
    operands = {x: native.Operand("float32", [sizes[i] for i in y], y) for x, y in labels.items()}
    card = next(x for x in native.known_devices() if x.name == device)
    return native.plan(device=card, presplit=presplit, **operands, **settings)


@pytest.mark.parametrize("result", [(0, 1), (1, 0)], ids=["as given", "swapped"])
@pytest.mark.parametrize("m", [256, 1000])
def test_the_plan_is_the_same_less_that_operand(native, m, result):
    usual, of_a, of_b = (plan(native, role, m, result=result) for role in ("", "a", "b"))
    assert usual.presplit_bytes == 0
    for own, lines in [(of_a, m), (of_b, 4096)]:
        assert (own.kernel, own.split_k) == (usual.kernel, usual.split_k)
        assert 0 < own.presplit_bytes - lines * (4 * 4096 + 16) <= 256
        assert 0 <= own.workspace_bytes + own.presplit_bytes - usual.workspace_bytes <= 512
    times = [x.estimates[x.kernel] for x in (of_b, of_a, usual)]
    assert times[0] < times[1] < times[2]


@pytest.mark.parametrize(
    "settings", [{"precision": "tf32"}, {"batch_invariant": True}, {"device": "A100"}, {"k": 32}]
)
def test_another_plan_ignores_it(native, settings):
    usual, own = (plan(native, role, **settings) for role in ("", "b"))
    assert (own.presplit_bytes, own.workspace_bytes) == (0, usual.workspace_bytes)
    assert own.estimates == usual.estimates


def test_lines_out_of_order_and_a_scattered_k_are_not_read(native):
    a, b = spec((72, 3, 96), "float32"), spec((3, 96, 72), "float32")
    assert call_of("mbk,bkn->bmn", a, b, "a")[1] is None
    assert call_of("mbk,bkn->bmn", a, b, "b")[1] is not None
    assert call_of("jmk,jkn->mn", spec((3, 72, 96), "float32"), b, "b")[1] is None


def test_a_buffer_of_another_size_is_refused(native, on_kernels):
    a, b = whole_numbers([(72, 64), (64, 72)])
    with pytest.raises(Exception, match="has 1024 bytes, but needs 19712"):
        jax.block_until_ready(presplit(b[None], 1024, current_options()))
    terms = np.zeros(2**16, np.uint32)
    with pytest.raises(Exception, match="has 262144 bytes, but needs 19712"):
        jax.block_until_ready(handing_terms(lambda b: product_of("mk,kn->mn")(a, b), "b", b, terms))
    with pytest.raises(ValueError, match="must be 'a' or 'b'"):
        plan(native, "c")

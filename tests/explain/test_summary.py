"""A whole model's explanation: its summary, and each repeated layer once."""

import jax
import pytest
from jax import lax
from support.programs import spec

from jaxgemm import accelerate, explain

pytestmark = [pytest.mark.by_gain, pytest.mark.usefixtures("native")]


def layer(x, up, down):
    return jax.nn.gelu(x @ up) @ down


def model(x, up, down, head):
    for _ in range(3):
        x = layer(x, up, down)
    return lax.scan(lambda x, _: (x @ head, None), x, length=8)[0]


def explained(tokens):
    shapes = (tokens, 768), (768, 3072), (3072, 768), (768, 768)
    return explain(accelerate(model), *map(spec, shapes), device="H200")


def test_the_summary_counts_products_and_weighs_a_scan_by_its_length():
    found = explained(8192)
    assert (len(found), found.taken, found.share_of_work) == (7, 3, 3 * 4 / (6 * 4 + 8))
    own = found[0].plain_microseconds / found[0].microseconds
    assert 1 < found.predicted_speedup < own
    assert str(found).splitlines()[:2] == [
        "The kernels take 3 of 7 products, with 38% of the arithmetic.",
        f"Predicted gain on all the dense ones together: {found.predicted_speedup:.2f}x.",
    ]


def test_repeated_layers_share_a_row():
    header, *rows = (x for x in str(explained(8192)).splitlines()[3:] if not x.startswith(" "))
    assert [(row[0], row[header.index("times") :]) for row in rows] == [
        ("0", "3"),
        ("1", "3"),
        ("6", ""),
    ]


def test_with_nothing_taken_no_gain_is_predicted():
    found = explained(8)
    assert (found.share_of_work, found.predicted_speedup) == (0, 1)
    assert str(found).startswith("The kernels take 0 of 7 products.\n\n#")

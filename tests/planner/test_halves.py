"""The planner on a gated product whose `b` holds both weights."""

import pytest

from jaxgemm._base.devices import planning_device

K = 1024


@pytest.fixture
def plan(native):
    def planned(n, b, dtype="bfloat16", **terms):
        return native.plan(
            device=planning_device("H100"),
            a=native.Operand("bfloat16", (256, K), (0, 2)),
            b=native.Operand(dtype, b, (2, 1)),
            d=native.Operand("bfloat16", (256, n), (0, 1)),
            gated=True,
            **terms,
        )

    return planned


@pytest.mark.parametrize("gate_is_second", [False, True])
def test_it_is_planned_as_two_weights_are(plan, gate_is_second):
    halves = plan(2048, (K, 4096), halved_label=1, gate_is_second=gate_is_second)
    assert (halves.m, halves.n, halves.k) == (256, 2048, K)
    assert halves.estimates == plan(2048, (K, 2048)).estimates


@pytest.mark.parametrize("gate_is_second", [False, True])
def test_the_second_half_has_its_own_alignment(plan, gate_is_second):
    """The rows are whole vectors, but half of one is not."""
    halves = plan(2052, (K, 4104), halved_label=1, gate_is_second=gate_is_second)
    assert any("address of b is 8 bytes past" in why for why in halves.rejected.values())


def test_a_scale_is_halved_unless_both_halves_share_it(native, plan):
    for shape, labels in (((4096,), (1,)), ((1,), (1,)), ((), ())):
        scale = native.Operand("float32", shape, labels)
        assert plan(2048, (K, 4096), "int8", scale=scale, halved_label=1).kernel.startswith("sm90_")


@pytest.mark.parametrize(
    ("n", "b", "terms", "fault"),
    [
        (64, (K, 128), {"halved_label": 0}, "must be on the result and once on b"),
        (64, (K, 128), {"halved_label": 2}, "must be on the result and once on b"),
        (64, (K, 129), {}, "is 129, but must be even"),
        (64, (K, 64), {}, "but must be 64"),
        (48, (K, 96), {"dtype": "int8", "blocks": [1, 32]}, "would cut a block of 32"),
        (3, (K, 6), {"dtype": "int4"}, "starts within a byte"),
        (
            12,
            (K, 16),
            {"dtype": "uint8", "packed_label": 1, "packed_type": "int4"},
            "would cut a run of 16",
        ),
    ],
)
def test_halves_that_do_not_fit_are_refused(plan, n, b, terms, fault):
    with pytest.raises(ValueError, match=fault):
        plan(n, b, **{"halved_label": 1, **terms})

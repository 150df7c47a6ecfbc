import math

import jax
import numpy as np
import pytest

from jaxgemm._compare import difference as module
from jaxgemm._compare.difference import by_result, difference

NAN, INF = math.nan, math.inf


def apart(ours, plain):
    return difference(by_result(ours), by_result(plain))


@pytest.mark.parametrize("most_on_host", [0, 2], ids=["device", "host"])
@pytest.mark.parametrize(
    ("dtype", "ours", "plain", "expected"),
    [
        ("float32", [3, 5], [3, 4], 0.2),
        ("float32", [3e-30, 5e-30], [3e-30, 4e-30], 0.2),
        ("float32", [3e38, 0], [-3e38, 0], 2),
        ("float32", [0, 0], [0, 0], 0),
        ("float32", [0, 1], [0, 0], INF),
        ("float32", [NAN, 5], [NAN, 4], 0.25),
        ("float32", [INF, 5], [INF, 4], 0.25),
        ("float32", [NAN, 4], [3, 4], INF),
        ("float32", [3, 4], [NAN, 4], INF),
        ("float32", [INF, 4], [-INF, 4], INF),
        ("bfloat16", [3, 5], [3, 4], 0.2),
        ("complex64", [3, -4j], [3, 4j], 1.6),
        ("uint32", [2**30, 0], [2**30 + 1, 0], 2**-30),
    ],
)
def test_it_is_relative_and_by_norm(monkeypatch, most_on_host, dtype, ours, plain, expected):
    monkeypatch.setattr(module, "_MOST_ON_HOST", most_on_host)
    found = apart(np.array(ours, dtype), np.array(plain, dtype))
    assert found.relative == pytest.approx(expected, rel=1e-5, abs=0)
    assert found.is_finite == all(map(np.isfinite, plain))


def test_neither_gradients_nor_a_counter_hide_a_result_and_a_leaf_of_noise_is_no_alarm():
    def results(loss, weight, noise):
        state = {"w": np.float32(weight), "bias": np.float32(noise), "count": np.int32(10**9)}
        return np.float32(loss), state

    plain = results(1, 1e6, 1e-3)
    assert apart(results(1.5, 1e6, 1e-3), plain)[:2] == (0.5, "result[0]")
    assert apart(results(1, 2e6, 1e-3), plain)[:2] == (pytest.approx(1), "result[1]")
    assert apart(results(1, 1e6, -1e-3), plain).relative < 1e-8


def test_keys_are_compared_by_their_bits():
    assert apart(jax.random.key(1), jax.random.key(1)).relative == 0
    assert apart(jax.random.key(1), jax.random.key(2)).relative > 0

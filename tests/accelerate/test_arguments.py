"""Functions, arguments and results of every kind, and the state that a call changes."""

import dataclasses
import functools
import inspect
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.accelerated import array, int4, products

from jaxgemm import accelerate
from tools.fuzz.oracles.bound import assert_as_accurate_as_plain, assert_result_as_accurate_as_plain

X, W = array(4, 32), array(32, 32)


def test_other_leaves_stay_static_on_the_way_in_and_out():
    def fn(x, times, *, weights, name="w", fn=None):
        for _ in range(times):
            x = x @ weights[name]
        return {"x": x, "name": name, "times": times, "fn": fn}

    got = accelerate(fn)(np.asarray(X), 2, weights={"w": W, "text": np.array(["a"])}, fn=abs)
    assert_result_as_accurate_as_plain(got.pop("x"), lambda x, w: x @ w @ w, X, W)
    assert got == {"name": "w", "times": 2, "fn": abs}


def test_constant_results_are_arrays_of_the_same_type():
    def fn():
        return jnp.zeros((), "bfloat16"), jnp.asarray(2.0), jnp.int32(3)

    got = accelerate(fn)()
    assert all(isinstance(each, jax.Array) for each in got)
    assert list(map(jax.typeof, got)) == list(map(jax.typeof, fn()))


def test_it_keeps_the_name_and_the_signature():
    def step(x, times):
        """Steps."""
        return x @ W * times

    fast = accelerate(step)
    assert (fast.__name__, fast.__doc__) == ("step", "Steps.")
    assert inspect.signature(fast) == inspect.signature(step)
    assert_result_as_accurate_as_plain(
        jax.jit(fast, static_argnames="times")(X, 2), lambda x: step(x, 2), X
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Linear:
    w: jax.Array

    def __call__(self, x):
        return x @ self.w

    @accelerate
    def decorated(self, x):
        return self(x)

    def learn(self, x):
        self.w = self.w + x.T @ x


def test_pytrees_methods_and_partials_show_their_leaves():
    layer = Linear(int4(32, 32))
    partial = functools.partial(lambda layer, x: layer(x), layer)
    for fn in (*map(accelerate, (layer, layer.__call__, partial)), layer.decorated):
        assert "i4" in products(fn, X)[0].product
        assert_result_as_accurate_as_plain(fn(X), jnp.matmul, X, layer.w)
    assert jax.tree.leaves(accelerate(Linear(W)))[0] is W


def test_it_nests_and_maps():
    fn = accelerate(lambda x: accelerate(lambda w: jax.nn.relu(x @ w))(W))
    assert_result_as_accurate_as_plain(jax.vmap(fn)(X), lambda x: jax.nn.relu(x @ W), X)


def test_changes_to_dicts_and_lists_are_kept():
    def fn(state, x):
        state["log"].append(x @ W)
        state["weights"] = {"w": state["weights"]["w"] * 2}
        state["calls"] += 1
        del state["old"]

    log, weights, same = [X], {"w": W}, [W]
    state = {"log": log, "weights": weights, "same": same, "calls": 0, "old": X}
    accelerate(fn)(state, X)
    assert state.pop("calls") == 1
    assert_result_as_accurate_as_plain(
        state, lambda x, w: {"log": [x, x @ w], "weights": {"w": 2 * w}, "same": [w]}, X, W
    )
    assert state["log"] is log and state["same"] is same
    assert weights["w"] is W  # it was replaced, not changed


def test_changes_to_attributes_are_kept():
    def learned(layer, x):
        layer.learn(x)
        return layer

    layers = Linear(W), Linear(W)
    layers[0].note = "not in the pytree"
    accelerate(Linear.learn)(layers[0], X)
    accelerate(layers[1].learn)(X)
    returned = jax.jit(accelerate(learned))(Linear(W), X)
    for layer in (*layers, returned):
        assert_result_as_accurate_as_plain(layer, learned, Linear(W), X)
    assert layers[0].note == "not in the pytree"


@jax.tree_util.register_pytree_node_class
class Log:
    """It has slots and static data, and its list is no node of the pytree."""

    __slots__ = ("entries", "name")

    def __init__(self, entries, name):
        self.entries, self.name = list(entries), name

    def tree_flatten(self):
        return [{"entry": entry} for entry in self.entries], self.name

    @classmethod
    def tree_unflatten(cls, name, children):
        return cls((child["entry"] for child in children), name)


def test_changes_to_a_custom_node_are_kept():
    def fn(changed, same):
        changed.entries.append(same.entries[0] @ W)
        changed.name += "er"

    changed, same = Log([W], "long"), Log([X], "same")
    entries = same.entries
    accelerate(fn)(changed, same)
    assert_result_as_accurate_as_plain(changed, lambda x, w: Log([w, x @ w], "longer"), X, W)
    assert changed.entries[0] is W and same.entries is entries


def test_an_inner_transformation_may_leave_a_tracer_in_an_argument():
    def fn(notes, x):
        def row(x):
            notes["last"] = x @ W
            return notes["last"]

        return jax.lax.map(row, x)

    assert_result_as_accurate_as_plain(jax.jit(accelerate(fn))({}, X), lambda x: fn({}, x), X)


def test_what_is_passed_twice_stays_one_object():
    def fn(one, others):
        one["x"] = one["x"] @ W
        others[0]["x"] *= 2
        return one["x"]

    shared = {"z": W, "x": X}
    got = [accelerate(fn)(shared, (shared,)), shared["x"]]
    assert_result_as_accurate_as_plain(got, lambda x: [2 * (x @ W)] * 2, X)
    assert list(shared) == ["z", "x"] and shared["z"] is W


@pytest.mark.parametrize("cuts", [np.array([8, 20]), jnp.array([8, 20])], ids=["numpy", "jax"])
def test_arrays_that_fn_holds_stay_concrete(cuts):
    fn = functools.partial(lambda x, cuts: jnp.split(x @ W, cuts.tolist(), 1), cuts=cuts)
    assert_as_accurate_as_plain(accelerate(fn), fn, X)


def test_bad_arguments():
    with pytest.raises(TypeError, match="Pass it uncalled"):
        accelerate(X)
    with pytest.raises(TypeError, match="strict must be True or False"):
        accelerate(jnp.matmul, strict="yes")
    with pytest.raises(TypeError, match="contracting dimensions"):
        accelerate(jnp.matmul)(X, X)


def test_it_imports_no_framework():
    script = (
        "import sys, jaxgemm, jax.numpy as jnp; jaxgemm.accelerate(jnp.dot)(jnp.ones(2), 2.0); "
        "assert not {'flax', 'equinox'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_it_leaks_no_tracer():
    with jax.checking_leaks():
        (got,) = accelerate(lambda x: [x @ W])(X)
    assert_result_as_accurate_as_plain(got, jnp.matmul, X, W)

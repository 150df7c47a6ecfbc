"""What `compare` takes, and what it leaves alone."""

import functools
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import manual
from support.meshes import AUTO, cpu_mesh, put

import jaxgemm
from jaxgemm._compare import api

pytestmark = pytest.mark.usefixtures("on_xla")


def ones(*shape, dtype=jnp.bfloat16):
    return jax.device_put(np.ones(shape, dtype))


def words(comparison):
    return " ".join(str(comparison).split())


@pytest.fixture
def runners(monkeypatch):
    made, runner = [], api.Runner
    monkeypatch.setattr(api, "Runner", lambda *args: made.append(runner(*args)) or made[-1])
    return made


def test_the_example_in_the_manual_is_timed_and_says_that_it_had_no_gpu(capsys):
    small = (x.replace("4096", "32") for x in manual.snippets("docs/compare.md"))
    found = manual.run(small)["comparison"]
    assert isinstance(found, jaxgemm.Comparison)
    assert 0 < found.plain.seconds < 0.1 and found.speedup > 0 and found.difference < 0.01
    assert found.plain.peak_bytes >= 4 * 32 * 32 * 2
    assert "On CPU: speedup" in capsys.readouterr().out
    assert "did not run on a GPU" in words(found)


def test_only_the_accelerated_side_reaches_the_kernels(on_kernels, launched, quick_timer):
    found = jaxgemm.compare(jnp.matmul, np.ones((8, 16), jnp.bfloat16), ones(16, 8))
    assert len(launched.names) == 3
    assert (found.speedup, found.difference, found.identical) == (1.5, 0, False)
    assert "kernels too" not in words(found)
    assert re.search(r"plain 3.00 ms [\d.]+ KiB accelerated 2.00 ms [\d.]+ KiB", words(found))


def test_a_function_that_is_on_the_kernels_already_says_so(on_kernels, quick_timer):
    found = jaxgemm.compare(jaxgemm.accelerate(jnp.matmul), ones(8, 16), ones(16, 8))
    assert "the plain side uses the kernels too" in words(found)


def test_a_program_that_accelerate_leaves_is_timed_once(quick_timer, runners):
    found = jaxgemm.compare(jnp.sin, ones(4))
    assert (found.speedup, found.identical, len(runners)) == (1, True, 1)
    assert "same StableHLO" in words(found)


def test_settings_reach_accelerate_and_a_wrong_result_shows(quick_timer, monkeypatch):
    def accelerate(fn, *, factor):
        return lambda x: fn(x * factor)

    monkeypatch.setattr(api, "accelerate", accelerate)
    found = jaxgemm.compare(lambda x: {"y": -x, "n": jnp.int32(9)}, ones(4), factor=1.25)
    assert found.difference == pytest.approx(0.25)
    assert "largest in result['y']" in words(found)


def test_static_leaves_and_results_of_every_sort(on_kernels, quick_timer):
    def fn(tree, key):
        assert (tree["mode"], tree["count"]) == ("square", 3)
        y = tree["x"] @ tree["x"]
        return y * jnp.nan, y.argmax(), key, y[:0], y > 0, "text", None

    tree = {"x": ones(8, 8), "mode": "square", "count": 3}
    found = jaxgemm.compare(fn, tree, jax.random.key(0))
    assert (found.difference, found.identical) == (0, False)
    assert "hold NaN" in words(found)


def test_a_function_without_results_says_so(quick_timer):
    assert "returns no array" in words(jaxgemm.compare(lambda x: None, ones(4)))


def test_the_plain_side_gets_quantized_arrays_dequantized(on_kernels, launched, quick_timer):
    codes, scale = np.ones((64, 32), np.int8), np.full((1, 32), 0.5, jnp.bfloat16)
    w = jaxgemm.QuantizedArray(jnp.asarray(codes), jnp.asarray(scale), block=(None, 1))
    found = jaxgemm.compare(lambda x, w: (x @ w, w), ones(4, 64), w)
    assert len(launched.names) == 3
    assert found.difference == 0
    assert found.accelerated.peak_bytes < found.plain.peak_bytes
    assert "dequantized beforehand" in words(found)


@pytest.mark.parametrize("reads", [False, True])
def test_a_modules_arrays_are_arguments_unless_it_reads_them(quick_timer, runners, reads):
    class Scale(eqx.Module):
        factor: jax.Array

        def __call__(self, x):
            return x * (float(self.factor) if reads else self.factor)

    jaxgemm.compare(Scale(jnp.float32(3)), ones(2, dtype=np.float32))
    assert runners[0].results[0].tolist() == [3, 3]
    assert len(runners[0]._arguments) == (1 if reads else 2)


def test_a_donating_function_runs_on_its_own_results_and_the_callers_arrays_stay(
    quick_timer, runners
):
    @functools.partial(jax.jit, donate_argnums=0, static_argnums=1)
    def step(state, by):
        return state + by

    state = ones(1024, dtype=np.float32)
    found = jaxgemm.compare(step, state, 2)
    assert (state[0], runners[0].results[0][0]) == (1, 7)
    assert found.plain.peak_bytes < 2 * state.nbytes


def test_changes_to_arguments_are_computed_but_not_kept(quick_timer, runners):
    def step(state, ref):
        state["w"] = state["w"] * 2
        ref[...] += 1

    w = ones(2, dtype=np.float32)
    state, ref = {"w": w}, jax.new_ref(w)
    jaxgemm.compare(step, state, ref)
    assert state["w"] is w and ref[...].tolist() == [1, 1]
    assert [x.tolist() for x in runners[0].results] == [[2, 2], [3]]


def test_an_nnx_step_keeps_its_update_and_the_model_its_state(on_kernels, launched, quick_timer):
    nnx = pytest.importorskip("flax.nnx", reason="NNX lags this jax", exc_type=ImportError)

    class Model(nnx.Module):
        def __init__(self):
            self.w = nnx.Param(ones(8, 8))

        def square(self):
            self.w[...] = self.w[...] @ self.w[...]

    model = Model()
    assert jaxgemm.compare(model.square).difference == 0
    assert len(launched.names) == 3
    assert model.w[...].tolist() == ones(8, 8).tolist()


def test_on_a_mesh_a_donated_argument_returns_to_its_sharding(quick_timer, runners):
    mesh = cpu_mesh([AUTO], x=2)
    columns = jax.NamedSharding(mesh, jax.P(None, "x"))
    step = jax.jit(lambda x: x + 1, donate_argnums=0, out_shardings=columns)
    found = jaxgemm.compare(step, put(mesh, np.zeros((4, 4), np.float32), "x"))
    assert found.device == "2 x CPU"
    assert np.asarray(runners[0].results[0]).max() == 3


def deleted():
    (x := ones(2)).delete()
    return x


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: jaxgemm.compare(x, x), "fn must be a function"),
        (lambda x: jaxgemm.compare(jnp.sum, x, axis=0), r"settings \(strict.*axis=.*partial"),
        (lambda x: jaxgemm.compare(jnp.sum, x, strict="yes"), "strict must be True or False"),
        (lambda x: jaxgemm.compare(len, [x, jax.eval_shape(abs, x)]), r"\[0\]\[1\] is a ShapeD"),
        (lambda x: jaxgemm.compare(abs, deleted()), r"args\[0\] has been deleted"),
        (jax.jit(lambda x: jaxgemm.compare(abs, x)), r"args\[0\] is a tracer.*outside"),
        (jax.vmap(lambda x: jaxgemm.compare(lambda: x)), "cannot be traced.*outside"),
    ],
)
def test_bad_input_is_refused_before_anything_compiles(call, message, monkeypatch):
    monkeypatch.delattr(api, "compiling_alike")
    with pytest.raises(TypeError, match=message):
        call(ones(2))


def test_strict_raises_before_anything_compiles(native, monkeypatch):
    monkeypatch.delattr(api, "compiling_alike")
    w = jaxgemm.QuantizedArray(ones(64, 32, dtype=np.int8), ones(1, 32), block=(None, 1))
    with pytest.raises(ValueError, match="is dequantized"):
        jaxgemm.compare(jnp.sin, w, strict=True)

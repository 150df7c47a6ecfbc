import dataclasses
import importlib
import re
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_alignment_example_gives_advice_and_checks_its_product(native, capsys):
    runpy.run_path(str(EXAMPLES / "alignment.py"), run_name="__main__")
    aligned, odd_k, head, _, product = capsys.readouterr().out.split("\n\n")
    assert "_align8" in aligned
    assert "row pitch" not in aligned
    assert odd_k.count("row pitch") == odd_k.count("row pitch of a is 8184 bytes") == 1
    assert "N = 50264" in head
    assert "is exact" in product


def test_the_quantized_example_keeps_its_weights_packed_and_learns(native, capsys):
    runpy.run_path(str(EXAMPLES / "quantized.py"), run_name="__main__")
    layer, plan, training = capsys.readouterr().out.split("\n\n")
    assert "3.9x smaller" in layer
    assert "_packed_" in plan
    before, after = map(float, re.findall(r"\d+\.\d+", training))
    assert after < before


@pytest.fixture
def generate(monkeypatch):
    """The example's module, with a tiny model in place of SmolLM2's shapes."""
    monkeypatch.syspath_prepend(EXAMPLES)
    module = importlib.import_module("generate")
    sizes = {"layers": 2, "width": 128, "heads": 4, "kv_heads": 2, "mlp_width": 192}
    tiny = dataclasses.replace(module.CONFIG, vocabulary=101, **sizes)
    monkeypatch.setattr(module, "CONFIG", tiny)
    return module


def test_generation_on_random_weights_says_so_and_runs_each_format(generate, capsys):
    generate.main(["--random", "--tokens=5", "--compare"])
    heading, *runs = capsys.readouterr().out.split("\n\n")
    assert "Random weights" in heading
    assert jax.devices()[0].device_kind in heading
    assert [run.partition(":")[0] for run in runs] == ["bf16, plain jit", "bf16", "int8", "int4"]
    assert all(re.search(r": 5 tokens, [\d.]+ a second", run) for run in runs)


def test_generation_with_a_cache_is_greedy_and_stops_when_told(generate):
    weights = generate.llama.random_weights(generate.CONFIG, jax.random.key(0), jnp.float32)
    weights["layers"]["down"] *= 8  # or a tied head would only repeat the last token
    prompt = jnp.arange(3, 7)
    with jax.default_matmul_precision("highest"):
        tokens, count = generate.generate(weights, prompt, -1, limit=6)
        text = jnp.concatenate([prompt, tokens])[None]
        logits, _ = generate.llama.forward(generate.CONFIG, weights, text)
        _, stopped = generate.generate(weights, prompt, tokens[2], limit=6)
    np.testing.assert_array_equal(tokens, logits[0, 3:-1].argmax(-1))
    assert (count, stopped) == (6, 3)


@pytest.mark.by_gain
def test_the_nnx_example_learns_and_shows_a_product_that_gains(native, capsys):
    if jax.__version__ == "0.12.2":
        pytest.skip("flax.nnx does not import on jax 0.12.2")
    runpy.run_path(str(EXAMPLES / "train_nnx.py"), run_name="__main__")
    training, table = capsys.readouterr().out.split("\n\n", 1)
    first, *_, last = map(float, re.findall(r"loss (\d+\.\d+)", training))
    assert last < first / 3
    assert "of 8 products" in table  # three forward; the inputs need no gradient
    assert re.search(r"sm90_\S+ +bias, gelu, saved", table)


def test_the_fp8_example_learns_as_bf16_does_with_every_product_in_fp8(native, capsys):
    runpy.run_path(str(EXAMPLES / "train_fp8.py"), run_name="__main__")
    training, table = capsys.readouterr().out.split("\n\n", 1)
    fp8, bf16 = np.array(re.findall(r"([\d.]+) in fp8, +([\d.]+) in bf16", training), float).T
    assert fp8[-1] < fp8[0] / 3
    np.testing.assert_allclose(fp8, bf16, rtol=0.05)
    assert "take 6 of 6 products" in table  # three for each layer
    kernels = re.findall(r"^\d+ .* -> \S+ +(\S+)", table, re.MULTILINE)
    assert kernels and all(kernel.startswith("sm90_wgmma_fp8_") for kernel in kernels)


def test_the_moe_example_matches_a_dense_layer_with_its_experts_on_every_device(native, capsys):
    runpy.run_path(str(EXAMPLES / "moe.py"), run_name="__main__")
    comparison, table = capsys.readouterr().out.split("\n\n", 1)
    assert f"experts on {jax.device_count()} device" in comparison
    errors = dict(re.findall(r"^(\w+) +differs by ([\d.]+)", comparison, re.MULTILINE))
    assert set(errors) == {"output", "dx", "drouter", "dgate", "dup", "ddown"}
    assert all(float(error) < 0.03 for error in errors.values())
    kernels = re.findall(r"^\d+ .* -> \S+ +(sm90_\S+_grouped_\S+)", table, re.MULTILINE)
    assert len(kernels) == 6  # three for each of the experts' matrices, with gate and up alike

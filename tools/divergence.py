"""Measures what quantization costs a language model: the table in docs/quantization.md.

    pip install tokenizers
    JAX_PLATFORMS=cpu python -m tools.divergence

It downloads SmolLM2-135M (270 MB), and prints the mean KL divergence of each quantized model's
next-token distribution from the unquantized one's, in nats. The models run in f32 on dequantized
weights, so the figures hold the rounding of the weights and nothing else.
"""

import argparse
import functools
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgemm
from jaxgemm._ops.trees import is_quantized

EXAMPLES = Path(__file__).parents[1] / "examples"
REPOSITORY = "HuggingFaceTB/SmolLM2-135M"
WINDOW = 512  # tokens, each window with no context before it
SETTINGS = [  # the codes, the group, and whether they are symmetric
    ("int8", None, True),
    ("int8", 128, True),
    ("float8_e4m3fn", 128, True),
    ("int4", 128, True),
    ("uint4", 128, False),
    ("int4", 32, True),
    ("uint4", 32, False),
    ("float4_e2m1fn", 32, True),
]


def without_search(model: Any, weights: Any, symmetric: bool) -> Any:
    """The same leaves in the same blocks, by plain rounding."""

    def plain(q: Any, w: jax.Array) -> Any:
        if not is_quantized(q):
            return w
        return jaxgemm.quantize(w, q.code_type, block=q.block, symmetric=symmetric)

    return jax.tree.map(plain, model, weights, is_leaf=is_quantized)


@jax.jit
def in_f32(model: Any) -> Any:
    wide = jax.tree.map(lambda x: x.astype(jnp.float32), model, is_leaf=is_quantized)
    return jax.tree.map(
        lambda x: x.dequantize() if is_quantized(x) else x, wide, is_leaf=is_quantized
    )


@jax.jit
def divergence(expected: jax.Array, got: jax.Array) -> jax.Array:
    """Of log-probabilities, as a mean over the positions."""
    return jnp.sum(jnp.exp(expected) * (expected - got), -1).mean()


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--text", type=Path, help="a UTF-8 file; by default, Python's reference")
    parser.add_argument("--windows", type=int, default=6, help=f"of {WINDOW} tokens each")
    parser.add_argument("--embedding", action="store_true", help="quantize the tied embedding too")
    options = parser.parse_args(arguments)
    if options.windows < 1:
        parser.error(f"--windows must be 1 or more, got {options.windows}")
    if options.text and not options.text.is_file():
        parser.error(f"--text must be a file, got {options.text}")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    sys.path.insert(0, str(EXAMPLES))
    example = importlib.import_module("generate")
    reference = "\n".join(topics[name] for name in ("execmodel", "objects", "import"))
    text = " ".join((options.text.read_text("utf-8") if options.text else reference).split())
    tokens = example.load_tokenizer(REPOSITORY).encode(text).ids[: options.windows * WINDOW]
    if len(tokens) < options.windows * WINDOW:
        sys.exit(f"The text has {len(tokens)} tokens, too few for --windows={options.windows}.")
    windows, weights = np.reshape(tokens, (-1, 1, WINDOW)), example.load_weights(REPOSITORY)
    forward = functools.partial(example.llama.forward, example.CONFIG)
    predict = jax.jit(lambda model, window: jax.nn.log_softmax(forward(model, window)[0]))

    def predictions(model: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return [predict(model, window) for window in windows]

    expected = predictions(in_f32(weights))

    def measured(model: Any) -> str:
        return f"{np.mean(list(map(divergence, expected, predictions(in_f32(model))))):.3g}"

    print(f"{REPOSITORY}, {len(tokens)} tokens, on {jax.devices()[0].device_kind}\n")
    print("| `dtype` | `group` | `symmetric` | Plain rounding | With the search |")
    print("|---|---|---|---|---|")
    for dtype, group, symmetric in SETTINGS:
        settings: dict[str, Any] = {"dtype": dtype, "group": group, "symmetric": symmetric}
        where = None if options.embedding else example.is_layer
        model = jaxgemm.quantize_model(forward, weights, windows[0], where=where, **settings)
        figures = [measured(model), ""]
        if jax.dtypes.itemsize_bits(dtype) == 4:
            figures = [measured(without_search(model, weights, symmetric)), figures[0]]
        print(f"| `{dtype}` | {group} | {symmetric} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()

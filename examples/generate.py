"""Generates text with SmolLM2-135M-Instruct in bf16, int8 and int4.

    pip install tokenizers
    python examples/generate.py --prompt "Why is the sky blue?"
    python examples/generate.py --random    # random weights of the same shapes, with no download

The model, in llama.py, is plain JAX. `accelerate` puts its products on jaxgemm's kernels, and lets
it take the weights that `quantize_model` packs where it expects arrays.
"""

import argparse
import functools
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import llama
from huggingface_hub import hf_hub_download
from safetensors.flax import load_file

import jaxgemm

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG = llama.Config(
    layers=30,
    width=576,
    heads=9,
    kv_heads=3,
    mlp_width=1536,
    vocabulary=49152,
    tied_embeddings=True,
    rope_theta=100_000.0,
)
END_OF_TURN = "<|im_end|>"
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)
LAYER_KEYS = {
    "attn_norm": "input_layernorm",
    "mlp_norm": "post_attention_layernorm",
    **{name: f"self_attn.{name}_proj" for name in "qkvo"},
    **{name: f"mlp.{name}_proj" for name in ("gate", "up", "down")},
}
SETTINGS = {
    "int8": {"dtype": jnp.int8, "group": None},
    # Short groups with zero points round more finely, which a small model is sensitive to.
    "int4": {"dtype": jnp.uint4, "group": 32, "symmetric": False},
}
FORMATS = ["bf16", *SETTINGS]
RANDOM_PROMPT_LENGTH = 32


def load_weights(repository: str = REPOSITORY) -> llama.Weights:
    tensors = load_file(hf_hub_download(repository, "model.safetensors"))
    layers = {
        name: jnp.stack([tensors[f"model.layers.{i}.{key}.weight"].T for i in range(CONFIG.layers)])
        for name, key in LAYER_KEYS.items()
    }
    embedding, norm = tensors["model.embed_tokens.weight"], tensors["model.norm.weight"]
    return {"embedding": embedding, "layers": layers, "norm": norm}


def load_tokenizer(repository: str = REPOSITORY) -> Any:
    from tokenizers import Tokenizer  # --random runs without it

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # since 1.0


def in_format(weights: llama.Weights, name: str) -> llama.Weights:
    """The embedding is also the head, and gets 8 bits in both quantized formats."""
    if name == "bf16":
        return weights
    forward, tokens = functools.partial(llama.forward, CONFIG), jnp.zeros((1, 1), int)
    weights = jaxgemm.quantize_model(forward, weights, tokens, where=is_layer, **SETTINGS[name])
    return jaxgemm.quantize_model(forward, weights, tokens, **SETTINGS["int8"])  # what is left


def is_layer(path: Any, leaf: jax.Array) -> bool:
    return "layers" in jax.tree_util.keystr(path)


def generate(
    weights: llama.Weights, prompt: jax.Array, stop: jax.Array, *, limit: int
) -> tuple[jax.Array, jax.Array]:
    """Greedy decoding, with the loop on the device. Returns `limit` tokens, and how many count."""

    def next_token(tokens: jax.Array, cache: Any, start: Any) -> tuple[jax.Array, Any]:
        logits, cache = llama.forward(CONFIG, weights, tokens[None], cache, start)
        return logits[0, -1].argmax(), cache

    def is_unfinished(state: Any) -> jax.Array:
        tokens, count, _ = state
        return (count < limit) & (tokens[count - 1] != stop)

    def extend(state: Any) -> Any:
        tokens, count, cache = state
        token, cache = next_token(tokens[count - 1, None], cache, len(prompt) + count - 1)
        return tokens.at[count].set(token), count + 1, cache

    cache = llama.empty_cache(CONFIG, 1, len(prompt) + limit, weights["norm"].dtype)
    first, cache = next_token(prompt, cache, 0)
    tokens, count, _ = jax.lax.while_loop(is_unfinished, extend, (jnp.full(limit, first), 1, cache))
    return tokens, count


def run(label: str, program: Callable[..., Any], weights: llama.Weights, *inputs: Any) -> list[int]:
    jax.block_until_ready(program(weights, *inputs))  # compiles it
    start = perf_counter()
    tokens, count = jax.device_get(program(weights, *inputs))
    rate = count / (perf_counter() - start)
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(weights)) / 1e6
    print(f"\n{label}: {count} tokens, {rate:.1f} a second, from {size:.0f} MB of weights")
    return tokens[:count].tolist()


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--random", action="store_true", help="use random weights, and no network")
    parser.add_argument("--compare", action="store_true", help="also run bf16 without accelerate")
    options = parser.parse_args(arguments)
    if options.tokens < 1:
        parser.error(f"--tokens must be 1 or more, got {options.tokens}")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    if options.random:
        draw = jax.jit(lambda key: llama.random_weights(CONFIG, key, jnp.bfloat16))
        tokenizer, weights = None, draw(jax.random.key(0))
        prompt, stop = list(range(RANDOM_PROMPT_LENGTH)), -1
        source = f"Random weights in the shapes of {REPOSITORY}, so there is no text,"
    else:
        tokenizer, weights = load_tokenizer(), load_weights()
        prompt = tokenizer.encode(CHAT.format(options.prompt)).ids
        source, stop = REPOSITORY, tokenizer.encode(END_OF_TURN).ids[0]
    print(f"{source} on {jax.devices()[0].device_kind}.")
    print(f"Each time includes reading the prompt's {len(prompt)} tokens.")

    plain = functools.partial(generate, limit=options.tokens)
    accelerated = jax.jit(jaxgemm.accelerate(plain))
    runs = [("bf16, plain jit", jax.jit(plain), "bf16")] if options.compare else []
    for label, program, name in runs + [(name, accelerated, name) for name in options.formats]:
        tokens = run(label, program, in_format(weights, name), jnp.array(prompt), jnp.array(stop))
        if tokenizer:
            print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()

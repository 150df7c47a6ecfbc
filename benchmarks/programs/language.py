"""Training of language models."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from benchmarks.programs import transformer
from benchmarks.programs.arrays import BF16, Draws
from benchmarks.programs.definition import Function, Setup, program
from benchmarks.programs.layers import cross_entropy, mean_square, rms_norm
from benchmarks.programs.training import gradients_with_input, with_adam
from benchmarks.programs.transformer import (
    TINY,
    Weights,
    Widths,
    block,
    layer_weights,
    layers_loss,
    random_layers,
    run_layers,
)


def _with_head(
    small: bool, widths: Widths, depth: int, vocabulary: int, tokens: tuple[int, int]
) -> Setup:
    if small:
        widths, depth, vocabulary, tokens = TINY, 2, 300, (1, 128)
    draw = Draws(BF16)
    layers = [layer_weights(draw, widths) for _ in range(depth)]
    weights = {"layers": layers, "head": draw.matrix(widths.model, vocabulary)}

    def loss(weights: Weights, x: Array, labels: Array) -> Array:
        return cross_entropy(rms_norm(run_layers(weights["layers"], x)) @ weights["head"], labels)

    x, labels = draw.normal(*tokens, widths.model), draw.integers(*tokens, below=vocabulary)
    return Setup(loss, (weights, x, labels), gradients_with_input)


@program(
    "train-0.6b",
    "Gradients of 12 layers of Qwen3 0.6B and its head, on 8 x 2048 tokens",
    needs=("optax",),
    target=1.03,
)
def train_0_6b(small: bool) -> Setup:
    return _with_head(small, transformer.QWEN_0_6B, 12, 151936, (8, 2048))


@program(
    "train-1b",
    "Gradients of 8 layers of a 1B Llama and its head, on 4 x 4096 tokens",
    needs=("optax",),
    held_out=True,
    target=1.0,
)
def train_1b(small: bool) -> Setup:
    return _with_head(small, transformer.LLAMA_1B, 8, 128256, (4, 4096))


@program("train-8b-layers", "Gradients of 3 layers of Llama 3 8B, on 4 x 4096 tokens", target=0.99)
def train_8b_layers(small: bool) -> Setup:
    args = random_layers(small, transformer.LLAMA_8B, 3, (4, 4096))
    return Setup(layers_loss, args, gradients_with_input)


@program(
    "loss-head",
    "Gradients of a cross-entropy over 151936 words, on 16384 tokens",
    needs=("optax",),
    target=1.02,
)
def loss_head(small: bool) -> Setup:
    tokens, width, vocabulary = (64, 64, 300) if small else (16384, 1536, 151936)
    draw = Draws(BF16)
    x, head = draw.normal(tokens, width), draw.matrix(width, vocabulary)
    args = x, head, draw.integers(tokens, below=vocabulary)
    return Setup(lambda x, head, y: cross_entropy(x @ head, y), args, gradients_with_input)


@program(
    "train-fused-gate-up", "Gradients of 4 layers whose gate and up are one matrix, then split"
)
def train_fused_gate_up(small: bool) -> Setup:
    def feed_forward(w: Weights, x: Array, dot: Function) -> Array:
        gate, up = jnp.split(dot(x, w["gate_up"]), 2, -1)
        return dot(jax.nn.silu(gate) * up, w["down"])

    layers, x = random_layers(small, Widths(3072, 24, 8, 8192), 4, (4, 2048))
    for w in layers:
        w["gate_up"] = jnp.concatenate([w.pop("gate"), w.pop("up")], 1)
    loss = functools.partial(layers_loss, feed_forward=feed_forward)
    return Setup(loss, (layers, x), gradients_with_input)


@program(
    "train-checkpoint-names",
    "Gradients of 8 scanned layers, under a policy that saves products by `checkpoint_name`",
)
def train_checkpoint_names(small: bool) -> Setup:
    widths, depth, tokens = (TINY, 2, (1, 128)) if small else (transformer.LLAMA_1B, 8, (4, 2048))

    def dot(x: Array, w: tuple[str, Array]) -> Array:
        return checkpoint_name(x @ w[1], w[0])

    def layer(x: Array, w: Weights) -> tuple[Array, None]:
        named = {name: (name, leaf) if leaf.ndim == 2 else leaf for name, leaf in w.items()}
        return block(named, x, jnp.arange(x.shape[1]), dot=dot)

    def loss(stack: Weights, x: Array) -> Array:
        policy = jax.checkpoint_policies.save_only_these_names("q", "k", "v", "o", "gate")
        return mean_square(lax.scan(jax.checkpoint(layer, policy=policy), x, stack)[0])

    draw = Draws(BF16)
    args = layer_weights(draw, widths, depth), draw.normal(*tokens, widths.model)
    return Setup(loss, args, gradients_with_input)


@program(
    "lora-finetune",
    "An Adam step of rank-16 adapters on 4 frozen layers of Llama 3 8B, on 2 x 1024 tokens",
    needs=("optax",),
    held_out=True,
)
def lora_finetune(small: bool) -> Setup:
    def dot(x: Array, w: tuple[Array, Array, Array]) -> Array:
        frozen, a, b = w
        return x @ frozen + 0.5 * (x @ a.astype(BF16) @ b.astype(BF16))

    def loss(adapters: list[Weights], frozen: list[Weights], x: Array) -> Array:
        layers = [
            w | {name: (w[name], *pair) for name, pair in pairs.items()}
            for w, pairs in zip(frozen, adapters, strict=True)
        ]
        return layers_loss(layers, x, dot=dot)

    def adapter(w: Array) -> tuple[Array, Array]:
        return draw.matrix(w.shape[0], 16), draw.normal(16, w.shape[1], scale=0.02)

    draw, (frozen, x) = Draws(), random_layers(small, transformer.LLAMA_8B, 4, (2, 1024))
    adapters = [{name: adapter(w) for name, w in layer.items() if w.ndim == 2} for layer in frozen]
    return with_adam(loss, adapters, frozen, x)

"""Training of language models."""

from jax import Array

from benchmarks.programs import transformer
from benchmarks.programs.arrays import BF16, Draws
from benchmarks.programs.definition import Setup, program
from benchmarks.programs.layers import cross_entropy, gradients_with_input, mean_square, rms_norm
from benchmarks.programs.transformer import TINY, Weights, Widths, layer_weights, run_layers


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
    widths, depth, tokens = (TINY, 2, (1, 128)) if small else (transformer.LLAMA_8B, 3, (4, 4096))
    draw = Draws(BF16)
    args = [layer_weights(draw, widths) for _ in range(depth)], draw.normal(*tokens, widths.model)
    return Setup(lambda layers, x: mean_square(run_layers(layers, x)), args, gradients_with_input)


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

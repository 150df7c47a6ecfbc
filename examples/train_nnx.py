"""Trains a small Flax NNX model, to which jaxgemm adds one line.

pip install flax optax
python examples/train_nnx.py
"""

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import jaxgemm

FEATURES, HIDDEN, CLASSES = 64, 256, 16
BATCH, STEPS = 256, 200
LARGE_BATCH = 65536


class Classifier(nnx.Module):
    """f32 weights, bf16 compute."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first = nnx.Linear(FEATURES, HIDDEN, dtype=jnp.bfloat16, rngs=rngs)
        self.second = nnx.Linear(HIDDEN, HIDDEN, dtype=jnp.bfloat16, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(HIDDEN, CLASSES, dtype=jnp.bfloat16, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = nnx.gelu(self.second(nnx.gelu(self.first(x))))
        return self.head(self.dropout(x)).astype(jnp.float32)


@nnx.jit
@jaxgemm.accelerate  # the one line
def train_step(
    model: Classifier, optimizer: nnx.Optimizer, x: jax.Array, labels: jax.Array
) -> jax.Array:
    def loss(model: Classifier) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(model(x), labels).mean()

    value, gradients = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradients)
    return value


@jax.jit
def draw_batch(step: int) -> tuple[jax.Array, jax.Array]:
    """Fresh points, each labelled with the largest of its first few coordinates."""
    x = jax.random.normal(jax.random.key(step), (BATCH, FEATURES))
    return x, x[:, :CLASSES].argmax(axis=1)


def main() -> None:
    model = Classifier(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adamw(3e-3), wrt=nnx.Param)
    for step in range(STEPS + 1):
        loss = train_step(model, optimizer, *draw_batch(step))
        if step % 40 == 0:
            print(f"step {step:3}: loss {loss:.3f}")

    # Products as small as these stay with XLA. `explain` needs only the shapes of larger ones.
    batch = (jax.ShapeDtypeStruct((LARGE_BATCH, *x.shape[1:]), x.dtype) for x in draw_batch(0))
    try:
        explanation = jaxgemm.explain(train_step, model, optimizer, *batch, device="H100")
        print(f"\nWith a batch of {LARGE_BATCH} on an H100:\n{explanation}")
    except ImportError as error:  # planning needs the extension, which only Linux builds
        print(f"\nNo plan to show: {error}")


if __name__ == "__main__":
    main()

"""A top-k mixture-of-experts layer, with its experts divided among all devices.

Run it anywhere: `python examples/moe.py`. `JAX_NUM_CPU_DEVICES=4` makes a CPU count as four.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import P, lax

import jaxgemm

TOKENS, FEATURES, HIDDEN = 96, 64, 128
EXPERTS_ON_A_DEVICE, TOP_K = 4, 2
TOLERANCE = 0.03  # a few roundings to bf16

Weights = dict[str, jax.Array]
SPECS = {"router": P(), "gate": P("experts"), "up": P("experts"), "down": P("experts")}


def route(router: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The share and the index of each token's experts, both `[tokens, TOP_K]`."""
    logits, choices = lax.top_k(jaxgemm.gemm(x, router, out_dtype=jnp.float32), TOP_K)
    return jax.nn.softmax(logits), choices


def moe_on_one_device(weights: Weights, x: jax.Array) -> jax.Array:
    """It has every token and the whole router, but only its own experts."""
    shares, choices = route(weights["router"], x)
    matrices = weights["gate"], weights["up"], weights["down"]

    # The other devices' experts cost no multiplication, and add nothing.
    first = lax.axis_index("experts") * EXPERTS_ON_A_DEVICE
    return lax.psum(jaxgemm.moe(x, *matrices, choices, shares, group_offset=first), "experts")


def moe(weights: Weights, x: jax.Array) -> jax.Array:
    return jax.shard_map(moe_on_one_device, in_specs=(SPECS, P()), out_specs=P())(weights, x)


def dense_moe(weights: Weights, x: jax.Array) -> jax.Array:
    """The same layer in f32, with every token sent through every expert."""
    shares, choices = route(weights["router"], x)
    gate, up = (
        jnp.einsum("tf,efh->teh", x.astype(jnp.float32), weights[w]) for w in ("gate", "up")
    )
    of_each = jnp.einsum("teh,ehf->tef", jax.nn.silu(gate) * up, weights["down"])
    return (jnp.take_along_axis(of_each, choices[..., None], axis=1) * shares[..., None]).sum(1)


def value_and_gradients(
    layer: Callable[[Weights, jax.Array], jax.Array], weights: Weights, x: jax.Array
) -> dict[str, jax.Array]:
    """The gradients are those of half the sum of the output's squares."""
    y, pull_back = jax.vjp(layer, weights, x)
    of_weights, of_x = pull_back(y)
    return {"output": y, "dx": of_x} | {f"d{name}": slope for name, slope in of_weights.items()}


def draw(experts: int) -> tuple[Weights, jax.Array]:
    shapes = {
        "router": (FEATURES, experts),
        "gate": (experts, FEATURES, HIDDEN),
        "up": (experts, FEATURES, HIDDEN),
        "down": (experts, HIDDEN, FEATURES),
    }
    weights = {
        name: jax.random.normal(jax.random.key(seed), shape, jnp.bfloat16) / shape[-2] ** 0.5
        for seed, (name, shape) in enumerate(shapes.items())
    }
    return weights, jax.random.normal(jax.random.key(-1), (TOKENS, FEATURES), jnp.bfloat16)


def main() -> None:
    devices = jax.device_count()
    weights, x = draw(EXPERTS_ON_A_DEVICE * devices)
    evaluate = jax.jit(value_and_gradients, static_argnums=0)
    expected = jax.device_get(evaluate(dense_moe, weights, x))

    print(f"{EXPERTS_ON_A_DEVICE * devices} experts on {devices} device(s), against a dense layer:")
    with jax.set_mesh(jax.make_mesh((devices,), ("experts",))):
        weights, x = jax.device_put((weights, x), (SPECS, P()))
        for name, ours in jax.device_get(evaluate(moe, weights, x)).items():
            truth = expected[name].astype(float)
            error = abs(ours.astype(float) - truth).max() / abs(truth).max()
            print(f"{name:8} differs by {error:.4f} of its largest element")
            if not error < TOLERANCE:
                raise SystemExit(f"{name} should be within {TOLERANCE}.")
        try:
            print(f"\n{jaxgemm.explain(value_and_gradients, moe, weights, x, device='H100')}")
        except ImportError as missing:  # planning needs the extension, which only Linux builds
            print(f"\nNo plan to show: {missing}")


if __name__ == "__main__":
    main()

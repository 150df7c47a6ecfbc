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
SPECS = {"router": P(), "up": P("experts"), "down": P("experts")}


def route(router: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The share and the index of each token's experts, both `[tokens, TOP_K]`."""
    logits, choices = lax.top_k(jaxgemm.gemm(x, router, out_dtype=jnp.float32), TOP_K)
    return jax.nn.softmax(logits), choices


def moe_on_one_device(weights: Weights, x: jax.Array) -> jax.Array:
    """It has every token and the whole router, but only its own experts."""
    shares, choices = route(weights["router"], x)
    order = jnp.argsort(choices.ravel())  # puts each expert's rows side by side
    tokens = order // TOP_K
    sizes = jnp.bincount(choices.ravel(), length=weights["router"].shape[1])

    # The rows of the other devices' experts cost no multiplication, and come out as zeros.
    first = lax.axis_index("experts") * EXPERTS_ON_A_DEVICE
    hidden = jaxgemm.ragged_dot(x[tokens], weights["up"], sizes, group_offset=first)
    rows = jaxgemm.ragged_dot(jax.nn.gelu(hidden), weights["down"], sizes, group_offset=first)

    by_token = rows[jnp.argsort(order)].reshape(*choices.shape, FEATURES)
    return lax.psum((by_token * shares[..., None]).sum(axis=1), "experts")


def moe(weights: Weights, x: jax.Array) -> jax.Array:
    return jax.shard_map(moe_on_one_device, in_specs=(SPECS, P()), out_specs=P())(weights, x)


def dense_moe(weights: Weights, x: jax.Array) -> jax.Array:
    """The same layer in f32, with every token sent through every expert."""
    shares, choices = route(weights["router"], x)
    hidden = jax.nn.gelu(jnp.einsum("tf,efh->teh", x.astype(jnp.float32), weights["up"]))
    of_each = jnp.einsum("teh,ehf->tef", hidden, weights["down"])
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

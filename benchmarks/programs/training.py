"""Steps that are made from a loss."""

from typing import Any

import jax

from benchmarks.programs.definition import Function, Setup


def gradients_with_input(loss: Function) -> Function:
    """Of the weights and of the input, as for layers in the middle of a model."""
    return jax.grad(loss, argnums=(0, 1))


def with_adam(loss: Function, params: Any, *inputs: Any, repeat: Function | None = None) -> Setup:
    """An update by optax of the `params` of `loss(params, *inputs)`.

    `repeat` makes a longer step from `update(state, *inputs)`, with the same kind of result.
    """
    import optax

    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-4))

    def around(loss: Function) -> Function:
        def update(state: Any, *inputs: Any) -> tuple[Any, jax.Array]:
            params, moments = state
            value, gradients = jax.value_and_grad(loss)(params, *inputs)
            updates, moments = optimizer.update(gradients, moments, params)
            return (optax.apply_updates(params, updates), moments), value

        return repeat(update) if repeat else update

    def compared(result: Any) -> Any:
        # The parameters barely move, whatever the gradient. The first moment is a multiple of it.
        (_, moments), value = result
        return value, optax.tree_utils.tree_get(moments, "mu")

    return Setup(loss, ((params, optimizer.init(params)), *inputs), around, compared=compared)

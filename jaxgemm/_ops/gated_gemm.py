"""`gated_gemm`: the first half of a SwiGLU or GeGLU layer, in one kernel."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxgemm._base.tracing import cached_trace
from jaxgemm._ops import matmul, type_checks
from jaxgemm._ops.arguments import as_activation, as_multiplicand
from jaxgemm._ops.pairing import paired_twice
from jaxgemm._product.steps.activation import Activation
from jaxgemm._product.steps.gate import Gate
from jaxgemm._quant.array import QuantizedArray

_NAMES = {"a": "x", "b": "w_gate", "up": "w_up"}


def gated_gemm(
    x: ArrayLike | QuantizedArray,
    w_gate: ArrayLike | QuantizedArray,
    w_up: ArrayLike | QuantizedArray,
    *,
    activation: str = "silu",
    out_sharding: Any = None,
) -> jax.Array:
    """`activation(x @ w_gate) * (x @ w_up)`, accumulated in f32 and rounded once.

    Shapes and types follow `gemm`. One kernel reads both weights if they are stored alike;
    otherwise there are two products, and `explain` says why. With narrow weights, the activated
    gate is rounded to the result's type before it multiplies.

    Args:
      x: `[..., M, K]`, or `[K]`.
      w_gate: `[..., K, N]`, dense or a `QuantizedArray`.
      w_up: the same, of the same shape.
      activation: any of `gemm`'s, such as "silu" (SwiGLU), "gelu" (GeGLU) or "relu" (ReGLU).
      out_sharding: the result's sharding over Explicit mesh axes, as in `jnp.matmul`.

    Returns:
      `[..., M, N]`, without M if `x` is a vector.
    """
    arrays = map(as_multiplicand, _NAMES.values(), (x, w_gate, w_up))
    return _gated_gemm(*arrays, as_activation(activation), out_sharding)


@cached_trace(static_argnums=(3, 4))
def _gated_gemm(x: Any, w_gate: Any, w_up: Any, activation: str, out_sharding: Any) -> jax.Array:
    if w_gate.shape != w_up.shape:
        raise ValueError(
            f"w_gate has shape {w_gate.shape}, but w_up has shape {w_up.shape}. They must be "
            "equal: both are [..., K, N]."
        )
    operands = paired_twice(x, w_gate, w_up)
    type_checks.check_numeric(operands, _NAMES)
    dtype = jnp.promote_types(
        *(type_checks.result_type(operands["a"], operands[role], None) for role in ("b", "up"))
    )
    type_checks.check_activation(activation, dtype, "Convert x, as in x.astype(jnp.bfloat16).")
    shape, axes = matmul.label_axes(operands, _NAMES)
    steps = Activation(activation), Gate()
    return matmul.multiply(operands, axes, shape, None, out_sharding, dtype=dtype, steps=steps)

"""`gemm`: a product with matmul's broadcasting, and its epilogue."""

from typing import Any

import jax
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxgemm._base import dtypes
from jaxgemm._base.tracing import cached_trace, hashable
from jaxgemm._ops import matmul, type_checks
from jaxgemm._ops.arguments import as_activation, as_array, as_dtype, as_flag, as_multiplicand
from jaxgemm._ops.pairing import paired
from jaxgemm._product.steps import Step
from jaxgemm._product.steps.activation import Activation
from jaxgemm._product.steps.alpha import Alpha
from jaxgemm._product.steps.bias import Bias
from jaxgemm._product.steps.residual import Residual
from jaxgemm._quant.array import QuantizedArray

_NAMES = {"a": "a", "b": "b"}


def gemm(
    a: ArrayLike | QuantizedArray,
    b: ArrayLike | QuantizedArray,
    c: ArrayLike | None = None,
    *,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    activation: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_dtype: DTypeLike | None = None,
    precision: lax.PrecisionLike = None,
    out_sharding: Any = None,
) -> jax.Array:
    """`activation(alpha * op(a) @ op(b) + beta * c + bias)`, in f32 (or int32) and rounded once.

    Shapes follow `jnp.matmul`: leading axes broadcast, and 1-D operands work. Neither a transpose
    nor a broadcast copies an operand. Against f16 or bf16, the other one may be narrow (an 8-bit
    or 4-bit array, or a `QuantizedArray`), and stays so in memory. Two fp8 or two 8-bit integer
    operands, quantized or not, are multiplied as they are.

    Args:
      a: `[..., M, K]`, or `[..., K, M]` with `transpose_a`.
      b: `[..., K, N]`, or `[..., N, K]` with `transpose_b`.
      c: anything that broadcasts to the result. It does not affect the result's type.
      alpha: a scalar. A Python or NumPy number is compiled in; an array may be traced.
      beta: a scalar likewise, 1 by default. Where it is 0, a NaN in `c` stays out.
      bias: anything that broadcasts to the result, such as `[N]` or `[M, 1]`. Like `c`, it does
        not affect the result's type.
      activation: None, or a name such as "relu", "silu", "gelu" (the tanh form, as `jax.nn.gelu`)
        or "gelu_exact". The error for an unknown one lists them all.
      transpose_a: swap the last two axes of `a`. A vector is its own transpose.
      transpose_b: the same for `b`.
      out_dtype: the result's type. By default that of `jnp.matmul`, except that 8-bit integers
        give int32, two fp8 operands bf16, and a narrow operand times f16, bf16 or f32 that type.
        Against another narrow operand, a `QuantizedArray` gives the type that it stands for.
      precision: as in `jax.lax.dot_general`. On a GPU, f32 operands are rounded to tf32 unless it
        is "highest" or XLA may keep them exact. "F16_F16_F16" sums f16 operands in f16, and
        "ANY_F8_ANY_F8_F32_FAST_ACCUM" leaves fp8 sums in the tensor cores' short accumulator.
      out_sharding: the result's sharding over Explicit mesh axes, as in `jnp.matmul`.

    Returns:
      `[..., M, N]`, without M if `a` is a vector and without N if `b` is.
    """
    if beta is not None and c is None:
        raise ValueError(f"beta={beta} scales c, but c is None. Pass c, or leave beta out.")
    operands = {"a": as_multiplicand("a", a), "b": as_multiplicand("b", b)}
    for name, addend in (("c", c), ("bias", bias)):
        if addend is not None:
            operands[name] = as_array(name, addend)
    constants = {"alpha": 1.0, "beta": 1.0}
    for name, scalar in (("alpha", alpha), ("beta", 1.0 if beta is None else beta)):
        if isinstance(scalar, int | float | complex | np.number):
            constants[name] = hashable(scalar)
        else:
            operands[name] = as_array(name, scalar)
    return _gemm(
        operands,
        constants["alpha"],
        constants["beta"],
        None if activation is None else as_activation(activation),
        (as_flag("transpose_a", transpose_a), as_flag("transpose_b", transpose_b)),
        None if out_dtype is None else as_dtype(out_dtype),
        hashable(precision),
        out_sharding,
    )


@cached_trace(static_argnums=range(1, 8))
def _gemm(
    operands: dict[str, Any],
    alpha: complex,
    beta: complex,
    activation: str | None,
    transposes: tuple[bool, bool],
    out_dtype: np.dtype | None,
    precision: Any,
    out_sharding: Any,
) -> jax.Array:
    pair = paired(operands["a"], operands["b"])
    operands = {**operands, **pair}
    type_checks.check_numeric(operands, _NAMES)
    dtype = type_checks.result_type(pair["a"], pair["b"], out_dtype)
    type_checks.check_activation(activation, dtype, "Ask for one, as in out_dtype=jnp.float32.")
    scalar_type = dtypes.epilogue_type(pair["a"].dtype, pair["b"].dtype, dtype)
    operands = {
        name: operand if name in pair else type_checks.epilogue_operand(name, operand, scalar_type)
        for name, operand in operands.items()
    }
    shape, axes = matmul.label_axes(operands, _NAMES, transposes)
    alpha = type_checks.constant("alpha", alpha, scalar_type)
    beta = type_checks.constant("beta", beta, scalar_type)
    steps: list[Step] = [Alpha(alpha), Bias()]
    steps += [Residual(beta)] if beta != 0 else []
    steps += [Activation(activation)] if activation else []
    result = matmul.multiply(
        operands, axes, shape, precision, out_sharding, dtype=dtype, steps=steps
    )
    return result if out_dtype is None else result.astype(dtype)  # a type asked for is not weak

"""`moe`: a mixture-of-experts layer, and the checks of its arguments."""

import functools
import numbers
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding
from jax.typing import ArrayLike

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import on_auto_axes
from jaxgemm._base.tracing import as_flag, cached_trace
from jaxgemm._ops.arguments import as_activation, as_array, as_multiplicand
from jaxgemm._ops.experts import GPT_OSS, Form, Matrices, layer
from jaxgemm._ops.ragged import as_offset, saturated
from jaxgemm._quant.array import QuantizedArray

_GPT_OSS_LIMIT = 7.0
_GATE_UP = (None, "halves", "interleaved")


def moe(
    x: ArrayLike,
    w_gate: ArrayLike | QuantizedArray | None,
    w_up: ArrayLike | QuantizedArray,
    w_down: ArrayLike | QuantizedArray,
    experts: ArrayLike,
    weights: ArrayLike,
    *,
    activation: str = "silu",
    group_offset: ArrayLike | None = None,
    b_gate: ArrayLike | None = None,
    b_up: ArrayLike | None = None,
    b_down: ArrayLike | None = None,
    limit: float | None = None,
    gate_up: Literal["halves", "interleaved"] | None = None,
    transpose_w: bool = False,
) -> jax.Array:
    """A mixture-of-experts layer, for a routing that the caller has chosen.

    Token `t` gets the sum over `j`, with `e = experts[t, j]`, of
    `weights[t, j] * (activation(x[t] @ w_gate[e]) * (x[t] @ w_up[e])) @ w_down[e]`.
    Sums and the gate are found in f32, and each product's result is rounded to the type of `x`.
    Nothing is scattered, here or in any derivative.

    Args:
      x: `[..., D]`.
      w_gate: `[E, D, H]`, dense or a `QuantizedArray`. With None there is no gate, and each expert
        is `activation(x @ w_up) @ w_down`, unless `gate_up` is given.
      w_up: `[E, D, H]` likewise.
      w_down: `[E, H, D]` likewise.
      experts: `[..., k]` integers. A token may name an expert twice. One that is not held, such as
        -1, adds nothing.
      weights: `[..., k]`, the share of each choice.
      activation: any of `gemm`'s, or "gpt_oss" for `gate * sigmoid(1.702 * gate) * (up + 1)`.
      group_offset: an integer, traced or not. The matrices are those of the experts from it on.
      b_gate: `[E, H]`, added to the gate's product.
      b_up: `[E, H]`, or `[E, 2 * H]` with `gate_up`.
      b_down: `[E, D]`, added before `weights` multiply.
      limit: clamps the activation's argument from above, and the up branch on both sides. It is 7
        by default for "gpt_oss".
      gate_up: says that `w_up` is `[E, D, 2 * H]` and holds the gate too, as its first half
        ("halves") or its even columns ("interleaved"). `w_gate` is then None.
      transpose_w: whether all the matrices are stored as `[E, out, in]`.

    Returns:
      An array with the shape and the type of `x`.
    """
    form = _form(activation, limit, gate_up, transpose_w, has_w_gate=w_gate is not None)
    if w_gate is None and b_gate is not None:
        raise ValueError("b_gate is given, but w_gate is None. Pass the whole bias as b_up.")
    given = {"up": (w_up, b_up), "down": (w_down, b_down)}
    if w_gate is not None:
        given["gate"] = w_gate, b_gate
    matrices = {
        name: Matrices(
            as_multiplicand(f"w_{name}", w), None if b is None else _dense(f"b_{name}", b)
        )
        for name, (w, b) in given.items()
    }
    routing = saturated(_dense("experts", experts)), _dense("weights", weights)
    return _moe(form, _dense("x", x), matrices, *routing, as_offset(group_offset))


@cached_trace(static_argnums=(0,))
def _moe(
    form: Form,
    x: jax.Array,
    matrices: dict[str, Matrices],
    experts: jax.Array,
    weights: jax.Array,
    offset: jax.Array | None,
) -> jax.Array:
    _check_tokens(x, experts, weights)
    _check_matrices(form, x, matrices)
    inward = tuple(matrices[name] for name in ("gate", "up") if name in matrices)
    args = x, inward, matrices["down"], experts, weights, offset
    fn: Any = functools.partial(layer, form)
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(args))
    if mesh := next((each for each in meshes if each.explicit_axes), None):
        # Explicit axes have no rule for a sort or a gather along a split axis.
        fn = on_auto_axes(fn, mesh, NamedSharding(mesh, jax.typeof(x).sharding.spec))
    return fn(*args)


def _dense(name: str, value: Any) -> Any:
    if isinstance(value, QuantizedArray):
        raise TypeError(
            f"{name} is a QuantizedArray, but only the experts' matrices may be. Pass "
            f"{name}.dequantize()."
        )
    return as_array(name, value)


def _form(activation: Any, limit: Any, gate_up: Any, transpose_w: Any, has_w_gate: bool) -> Form:
    if not isinstance(gate_up, str | None) or gate_up not in _GATE_UP:
        raise ValueError(f"gate_up must be one of {_GATE_UP}, got {gate_up!r}.")
    if gate_up and has_w_gate:
        raise ValueError(f"gate_up={gate_up!r} says that w_up holds the gate. Pass w_gate=None.")
    if as_activation(activation, also=(GPT_OSS,)) == GPT_OSS:
        if not (gate_up or has_w_gate):
            raise ValueError(f"activation={GPT_OSS!r} needs a gate. Pass w_gate, or gate_up.")
        limit = _GPT_OSS_LIMIT if limit is None else limit
    if limit is not None and not isinstance(limit, numbers.Real):
        raise TypeError(f"limit must be a Python number or None, got {limit!r}.")
    bound = None if limit is None else float(limit)
    if bound is not None and not bound > 0:
        raise ValueError(f"limit must be positive, got {limit}. For no clamp, pass None.")
    return Form(activation, bound, gate_up, as_flag("transpose_w", transpose_w))


def _check_tokens(x: jax.Array, experts: jax.Array, weights: jax.Array) -> None:
    if not jnp.issubdtype(x.dtype, jnp.floating) or dtypes.is_narrow(x.dtype):
        raise TypeError(
            f"x has dtype {x.dtype}, but moe takes floats of at least 16 bits. Convert it, as in "
            "x.astype(jnp.bfloat16)."
        )
    if experts.dtype != dtypes.INT32 or not jnp.issubdtype(weights.dtype, jnp.floating):
        raise TypeError(
            f"experts must be integers and weights floats, got {experts.dtype} and "
            f"{weights.dtype}. lax.top_k returns them in the other order."
        )
    if not x.ndim or experts.ndim != x.ndim or experts.shape[:-1] != x.shape[:-1]:
        raise ValueError(
            f"x has shape {x.shape} and experts {experts.shape}, but they must be [..., D] and "
            "[..., k], with the same leading axes. For one expert a token, k is 1."
        )
    if weights.shape != experts.shape:
        raise ValueError(
            f"weights has shape {weights.shape}, but experts has {experts.shape}. They must be "
            "equal: one weight for each choice."
        )


def _check_matrices(form: Form, x: jax.Array, matrices: dict[str, Matrices]) -> None:
    stored = "[E, out, in]" if form.transpose_w else "[E, in, out]"
    for name, (w, bias) in matrices.items():
        if w.ndim != 3:
            raise ValueError(f"w_{name} has shape {w.shape}, but it must be {stored}.")
        for label, array in ((f"w_{name}", w), (f"b_{name}", bias)):
            if array is not None and not jnp.issubdtype(array.dtype, jnp.floating):
                raise TypeError(
                    f"{label} has dtype {array.dtype}, but it must hold floats. Codes with their "
                    "scales go in a QuantizedArray."
                )
    down = matrices["down"].w.shape
    count, width, hidden = down[0], x.shape[-1], down[2 if form.transpose_w else 1]
    for name, (w, bias) in matrices.items():
        sides = (hidden, width) if name == "down" else (width, hidden * (2 if form.gate_up else 1))
        if w.shape != (expected := (count, *(sides[::-1] if form.transpose_w else sides))):
            raise ValueError(
                f"w_{name} has shape {w.shape}, but it must be {stored} = {expected}, since x has "
                f"shape {x.shape} and w_down {down}. "
                "Other layouts need transpose_w or gate_up."
            )
        if bias is not None and bias.shape != (count, sides[1]):
            raise ValueError(
                f"b_{name} has shape {bias.shape}, but it must be [E, out] = {(count, sides[1])}."
            )

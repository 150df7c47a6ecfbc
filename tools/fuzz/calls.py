"""Random calls of each public function, with what NumPy expects of them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax

import jaxgemm
from jaxgemm._profiler.checking import verification
from jaxgemm._profiler.checking.verification import Estimate
from jaxgemm._profiler.problems.base import ACTIVATIONS
from tools.fuzz.cases import Dice
from tools.fuzz.operands import GroupSizes, Operand
from tools.fuzz.oracles import arrays, conv, ragged
from tools.fuzz.oracles.arrays import Shape
from tools.fuzz.pairs import FLOATS, HALVES, Bilinear, Pair, Storage

# NumPy checks a call at both limits in a second or two. Such a result has more tiles than SMs.
MOST_MULTIPLY_ADDS, MOST_ELEMENTS = 2**30, 2**22

Values = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Call:
    name: str
    operands: dict[str, Operand]
    settings: dict[str, Any]  # for its description
    run: Callable[..., Sequence[jax.Array]]  # takes the operands by name
    expect: Callable[[Values, bool], Sequence[Estimate]]  # takes whether the values are whole
    dtypes: Sequence[str]  # of the results
    splits_k: bool = True
    xla_rounds_to: str | None = None  # on the way to the result, where XLA runs the call

    def __str__(self) -> str:
        arguments = (f"{name}={x}" for name, x in {**self.operands, **self.settings}.items())
        return f"{self.name}({', '.join(arguments)})"


def _sizes(dice: Dice, batch: int = 1, matrices: int = 1) -> Shape:
    """M, K and N."""
    while True:
        m, k, n = dice.lengths(*[dice.limits.longest] * 3)
        largest = batch * max(m * k, m * n, matrices * k * n)
        if batch * m * k * n <= MOST_MULTIPLY_ADDS and largest <= MOST_ELEMENTS:
            return m, k, n


def _matrices(storage: Storage, batch: Shape, free: int, k: int, depth_last: bool) -> Operand:
    if depth_last:
        return storage.operand((*batch, free, k), -1, -2)
    return storage.operand((*batch, k, free), -2, -1)


def _for_unit_sums(operand: Operand, k: int) -> Operand:
    """So that the sums lie where an activation bends."""
    size = 2.0 ** -(k.bit_length() // 2) if operand.dtype in FLOATS else 1.0
    return dataclasses.replace(operand, size=size)


_activated_on_cpu = jax.jit(verification.activated, static_argnums=1)


def _activated(x: Estimate, name: str) -> Estimate:
    """By JAX's own function, in pieces of one length, so that a new shape compiles nothing."""
    size, piece = x.exact.size, 2**14
    pieces = (np.resize(part, (size // piece + 1, piece)) for part in x)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        done = [_activated_on_cpu(Estimate(*each), name) for each in zip(*pieces, strict=True)]
    return Estimate(*(np.resize(np.concatenate(p), x.exact.shape) for p in zip(*done, strict=True)))


def gemm(dice: Dice, pair: Pair) -> Call:
    pair = pair.swapped() if dice.chance(0.25) else pair
    batch = dice.one_of((), (), (), (2,), (5,), (2, 3), (3, 1, 2))
    m, k, n = _sizes(dice, math.prod(batch))
    flips = {"transpose_a": dice.chance(0.3), "transpose_b": dice.chance(0.5)}
    a = _matrices(pair.a, dice.broadcasting_to(batch), m, k, not flips["transpose_a"])
    b = _matrices(pair.b, dice.broadcasting_to(batch), n, k, flips["transpose_b"])
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), m, n)
    dtype = dice.one_of(*pair.results)
    operands, constants = _epilogue(dice, shape, dtype)
    activation = dice.one_of(None, dice.one_of(*ACTIVATIONS) if dtype in FLOATS else "relu")
    settings: dict[str, Any] = constants | flips | {"activation": activation}
    settings |= {"out_dtype": dtype, "precision": pair.precision}

    def expect(values: Values, whole: bool) -> list[Estimate]:
        given = {"alpha": 1, "beta": 1, "scale": 1, "c": 0, "bias": 0, **constants, **values}
        a, b = (values[x].mT if flips[f"transpose_{x}"] else values[x] for x in "ab")
        exact, slack = pair.sums(np.matmul, a, b, k, whole)
        factor = given["alpha"] * given["scale"]
        terms = [given["beta"] * given["c"], given["bias"]]
        total = verification.added(Estimate(factor * exact, abs(factor) * slack), terms, 0)
        return [_activated(total, activation) if activation else total]

    operands = {"a": _for_unit_sums(a, k) if activation else a, "b": b, **operands}
    return Call(
        "gemm", operands, settings, lambda **x: [jaxgemm.gemm(**x, **settings)], expect, [dtype]
    )


def _epilogue(dice: Dice, shape: Shape, dtype: str) -> tuple[dict[str, Operand], dict[str, Any]]:
    """The arrays and the constants among `gemm`'s optional arguments."""
    is_float, vectors = dtype in FLOATS, (shape[-1:], (shape[-2], 1))
    shapes = {
        "c": dice.one_of(shape, shape, dice.broadcasting_to(shape)),
        "bias": dice.one_of(*vectors, dice.broadcasting_to(shape)),
        **({"scale": dice.one_of(*vectors)} if is_float else {}),
    }
    operands = {
        name: Operand(dice.one_of(*FLOATS) if is_float else dtype, own)
        for name, own in shapes.items()
        if dice.chance(0.35)
    }
    constants = {}
    for name in ["alpha", "beta"] if "c" in operands else ["alpha"]:
        if dice.chance(0.25):  # traced. A large integer one would make the result wrap.
            operands[name] = Operand("float32" if is_float else "int8", ())
        elif dice.chance(0.4):
            constants[name] = dice.one_of(0.3, -2, 1 / 64, 0) if is_float else dice.one_of(-2, 3)
    return operands, constants


def gated(dice: Dice, pair: Pair) -> Call:
    batch = dice.one_of((), (), (3,))
    m, k, n = _sizes(dice, 2 * math.prod(batch))
    x = _for_unit_sums(_matrices(pair.a, batch, m, k, True), k)
    depth_last = dice.chance(0.3)
    w = _matrices(pair.b, dice.broadcasting_to(batch), n, k, depth_last)
    activation = dice.one_of(*ACTIVATIONS)

    def run(x: jax.Array, **weights: Any) -> list[jax.Array]:
        weights = {name: w.mT if depth_last else w for name, w in weights.items()}
        with jax.default_matmul_precision(pair.precision):
            return [jaxgemm.gated_gemm(x, **weights, activation=activation)]

    def expect(values: Values, whole: bool) -> list[Estimate]:
        weights = (values[name].mT if depth_last else values[name] for name in ("w_gate", "w_up"))
        gate, up = (pair.sums(np.matmul, values["x"], w, k, whole) for w in weights)
        gate = verification.rounded(_activated(gate, activation), x.dtype, where=True)
        return [verification.multiplied(gate, up)]

    settings = {"activation": activation, "precision": pair.precision, "transposed": depth_last}
    return Call("gated_gemm", {"x": x, "w_gate": w, "w_up": w}, settings, run, expect, [x.dtype])


@dataclass(frozen=True)
class _Sum:
    """A bilinear function of the values, and the most terms in an element of its result."""

    product: Callable[[Values], Bilinear]
    k: int


def _bilinear(
    dice: Dice,
    pair: Pair,
    name: str,
    function: Callable[..., jax.Array],
    operands: dict[str, Operand],
    settings: dict[str, Any],
    shape: Shape,
    sums: Mapping[str, _Sum],
) -> Call:
    """`function(a, b, **rest)`, and perhaps its gradients.

    `sums` has "y" of a and b, and may have "a" of dy and b, and "b" of a and dy.
    """
    dtype = dice.one_of(*pair.results)
    settings = settings | {"preferred_element_type": dtype, "precision": pair.precision}
    moving = [x for x in "ab" if x in sums and operands[x].dtype in FLOATS]
    # An unlike cotangent would make a backward product of other types than the pair's.
    if not (dice.wants_gradients() and all(operands[x].dtype == dtype for x in moving)):
        moving = []
    if moving:
        operands = operands | {"dy": Operand(dtype, shape)}

    def run(dy: jax.Array | None = None, **given: Any) -> list[jax.Array]:
        def forward(*own: jax.Array) -> jax.Array:
            rest = given | dict(zip(moving, own, strict=True))
            return function(rest.pop("a"), rest.pop("b"), **rest, **settings)

        if not moving:
            return [forward()]
        value, backward = jax.vjp(forward, *(given[x] for x in moving))
        return [value, *backward(dy)]

    def expect(values: Values, whole: bool) -> list[Estimate]:
        inputs = {"y": ("a", "b"), "a": ("dy", "b"), "b": ("a", "dy")}
        return [
            pair.sums(sums[x].product(values), values[left], values[right], sums[x].k, whole)
            for x, (left, right) in inputs.items()
            if x in ("y", *moving)
        ]

    return Call(name, operands, settings, run, expect, [dtype] * (1 + len(moving)))


def dot_general(dice: Dice, pair: Pair) -> Call:
    """With a batch, a second free axis, a second contracted one or a vector, in any order."""
    pair = pair.swapped() if dice.chance(0.25) else pair
    sizes = {x: dice.one_of(1, 2, 3, 8) for x in "zpq" if dice.chance(0.3)}
    sizes |= zip("mkn", _sizes(dice, math.prod(sizes.values())), strict=True)
    sizes.pop(dice.one_of("m", "n") if dice.chance(0.1) else "", None)
    of_a, of_b = (
        "".join(dice.shuffled([x for x in own if x in sizes])) for own in ("zmpkq", "znkq")
    )
    summed, batch = ([x for x in own if x in sizes] for own in ("kq", "z"))
    of_y = "".join(batch + [x for x in of_a + of_b if x in "mpn"])
    numbers = tuple(
        tuple(tuple(map(own.index, letters)) for own in (of_a, of_b)) for letters in (summed, batch)
    )

    def operand(storage: Storage, own: str, free: str) -> Operand:
        free_axis = own.index(free) - len(own) if free in own else None
        return storage.operand(tuple(sizes[x] for x in own), own.index("k") - len(own), free_axis)

    def summing(left: str, right: str, result: str) -> _Sum:
        k = math.prod(sizes[x] for x in left if x not in result)
        return _Sum(lambda _: functools.partial(arrays.einsum, left, right, result), k)

    return _bilinear(
        dice,
        pair,
        "dot_general",
        jaxgemm.dot_general,
        {"a": operand(pair.a, of_a, "m"), "b": operand(pair.b, of_b, "n")},
        {"dimension_numbers": numbers},
        tuple(sizes[x] for x in of_y),
        {
            "y": summing(of_a, of_b, of_y),
            "a": summing(of_y, of_b, of_a),
            "b": summing(of_a, of_y, of_b),
        },
    )


def grouped(dice: Dice, pair: Pair) -> Call:
    """Groups of rows, against weights in either layout; or groups of K, as in their gradient."""
    groups, offset = dice.one_of(1, 2, 3, 8, 21), dice.one_of(None, None, None, 1, 3)
    m, k, n = _sizes(dice, matrices=groups)
    sums_rows = pair.b.dtype in (*FLOATS, "int8") and pair.a == pair.b and dice.chance(0.3)
    depth_last = not sums_rows and dice.chance(0.4)
    all_groups = groups if sums_rows or offset is None else groups + dice.one_of(0, 4)

    def by_rows(flips: bool, depth: int) -> _Sum:
        def product(values: Values) -> Bilinear:
            sizes = values["group_sizes"]
            return lambda a, b: ragged.rows_product(a, b.mT if flips else b, sizes, offset or 0)

        return _Sum(product, depth)

    def by_depth(values: Values) -> Bilinear:
        def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            result = ragged.depth_product(a, b, values["group_sizes"], groups, offset or 0)
            return result.mT if depth_last else result

        return product

    shape: Shape
    if sums_rows:
        b, shape = Operand(pair.b.dtype, (m, n)), (groups, k, n)
        numbers = ragged.RAGGED_CONTRACTING
        sums = {"y": _Sum(by_depth, m)}
    else:
        b, shape = _matrices(pair.b, (groups,), n, k, depth_last), (m, n)
        numbers = lax.RaggedDotDimensionNumbers((((1,), (1 + depth_last,)), ((), ())), (0,), (0,))
        sums = {
            "y": by_rows(depth_last, k),
            "a": by_rows(not depth_last, n),
            "b": _Sum(by_depth, m),
        }
    operands = {"a": _matrices(pair.a, (), m, k, True), "b": b}
    operands["group_sizes"] = GroupSizes("int32", (all_groups,), rows=m)
    settings = {"ragged_dot_dimension_numbers": numbers, "group_offset": offset}
    function = jaxgemm.ragged_dot_general
    call = _bilinear(dice, pair, function.__name__, function, operands, settings, shape, sums)
    return dataclasses.replace(call, splits_k=False)


def grouped_with_epilogue(dice: Dice, pair: Pair) -> Call:
    """Which `accelerate` folds. It is written in f32, so that it means the same if XLA runs it."""
    call = grouped(dice, dataclasses.replace(pair, results=("float32",)))
    dtype, activation = dice.one_of(*FLOATS), dice.one_of(*ACTIVATIONS)
    b = call.operands["b"]
    (_, (summed,)), _ = call.settings["ragged_dot_dimension_numbers"].dot_dimension_numbers
    columns = b.shape[1 if summed == 2 else -1]

    @jaxgemm.accelerate
    def run(scale: jax.Array, bias: jax.Array, **given: Any) -> list[jax.Array]:
        return [ACTIVATIONS[activation](call.run(**given)[0] * scale + bias).astype(dtype)]

    def expect(values: Values, whole: bool) -> list[Estimate]:
        ((exact, slack),), scale = call.expect(values, whole), values["scale"]
        total = verification.added(Estimate(scale * exact, abs(scale) * slack), [values["bias"]], 0)
        return [_activated(total, activation)]

    operands = call.operands | dict.fromkeys(["scale", "bias"], Operand("float32", (columns,)))
    operands["a"] = _for_unit_sums(operands["a"], b.shape[summed])
    settings = call.settings | {"activation": activation, "out_dtype": dtype}
    return Call(call.name, operands, settings, run, expect, [dtype], splits_k=False)


def convolution(dice: Dice, pair: Pair) -> Call:
    """With its data gradient. The filter's is XLA's own."""
    assert pair.a.dtype in HALVES
    while True:
        *channels, largest = dice.lengths(300, 300, 60)
        case = conv.random_case(dice.rng, channels=[*channels, 8], largest=max(largest, 1))
        pixels = max(math.prod(x[:3]) for x in (case.input_shape, case.result_shape))
        if pixels * math.prod(case.filter_shape) <= MOST_MULTIPLY_ADDS:
            break
    taps = math.prod(case.taps)
    call = _bilinear(
        dice,
        pair,
        str(case),
        functools.partial(case.call, jaxgemm.conv_general_dilated),
        {
            "a": Operand(pair.a.dtype, case.input_shape),
            "b": Operand(pair.b.dtype, case.filter_shape),
        },
        {},
        case.result_shape,
        {
            "y": _Sum(lambda _: case.forward, taps * case.input_shape[3]),
            "a": _Sum(lambda _: case.data_gradient, taps * case.features),
        },
    )
    # As in plain JAX, cuDNN writes the operands' type, whichever is preferred.
    return dataclasses.replace(call, splits_k=False, xla_rounds_to=pair.a.dtype)


def mapped(call: Call, names: Sequence[str], count: int) -> Call:
    """Under `vmap` over these operands."""

    def run(**given: Any) -> Sequence[jax.Array]:
        return jax.vmap(lambda own: call.run(**given | own))({x: given[x] for x in names})

    def expect(values: Values, whole: bool) -> Sequence[Estimate]:
        entries = ({**values, **{x: values[x][at] for x in names}} for at in range(count))
        return jax.tree.map(lambda *x: np.stack(x), *(call.expect(x, whole) for x in entries))

    operands = call.operands | {x: call.operands[x].stacked(count) for x in names}
    settings = call.settings | {"mapped": names}
    return dataclasses.replace(call, operands=operands, settings=settings, run=run, expect=expect)

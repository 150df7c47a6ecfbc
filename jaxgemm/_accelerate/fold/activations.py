"""Recognises activations by what they compute.

The smooth ones are all `x * (p + q * curve(x))`. Each value that depends on `x` alone is expanded
into a polynomial in `x` and one known curve, so the order of the factors does not matter. A
constant may differ from ours only by the rounding of the type that it is written in.
"""

import collections
import functools
import heapq
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Var

from jaxgemm._accelerate.fold.constants import constant
from jaxgemm._accelerate.graph import Atom, Graph, Step
from jaxgemm._base import dtypes

Polynomial = dict[tuple[int, str], float]  # by the power of x, and the curve or ""

ONE, X, CUBE = (0, ""), (1, ""), (3, "")
TOLERANCE = 9e-8  # for a constant that is computed in f32; less than its step above 1
MOST_STEPS = 48  # that are tried after one product
FLOATS = (*dtypes.KERNEL_RESULTS, np.dtype(np.float64))  # a cast to any other one is deliberate
FORMS: dict[str, Polynomial] = {
    "gelu": {X: 0.5, (1, "tanh"): 0.5},
    "gelu_exact": {X: 0.5, (1, "erf"): 0.5},
    "silu": {(1, "logistic"): 1.0},
}


def activation_of(graph: Graph, x: Atom) -> tuple[str, Step] | None:
    """The name of an activation that is applied to `x`, and the step that completes it."""
    known: dict[Var, Polynomial] = {x: {X: 1.0}}
    written: dict[Var, frozenset[np.dtype]] = {x: frozenset()}  # the types of its constants
    pending = sorted(graph.positions[user] for user in graph.users(x))
    for _ in range(MOST_STEPS):
        if not pending:
            break
        step = graph.steps[heapq.heappop(pending)]
        output = step.outputs[0] if len(step.outputs) == 1 else None
        if output is None or output in known or not _is_like(output, x):
            continue
        inputs = [_polynomial(graph, known, atom) for atom in step.inputs]
        if inputs == [known[x]] and _is_relu(step):
            return "relu", step
        if None in inputs:
            continue
        types = frozenset().union(*(_constant_types(written, atom) for atom in step.inputs))
        value = _expanded(step, inputs, types)  # type: ignore[arg-type]
        if value is None:
            continue
        if name := next((name for name, form in FORMS.items() if _close(value, form)), None):
            return name, step
        known[output], written[output] = value, types
        for user in graph.users(output):
            heapq.heappush(pending, graph.positions[user])
    return None


def _is_like(var: Atom, x: Atom) -> bool:
    aval = var.aval
    is_float = isinstance(aval, ShapedArray) and aval.dtype in FLOATS
    return is_float and aval.update(dtype=x.aval.dtype) == x.aval


def _polynomial(graph: Graph, known: dict[Var, Polynomial], atom: Atom) -> Polynomial | None:
    if isinstance(atom, Var) and atom in known:
        return known[atom]
    number = constant(graph, atom)
    return None if number is None else {ONE: number}


def _constant_types(written: dict[Var, frozenset[np.dtype]], atom: Atom) -> Iterable[np.dtype]:
    return written[atom] if isinstance(atom, Var) and atom in written else [atom.aval.dtype]


def _expanded(
    step: Step, inputs: Sequence[Polynomial], types: frozenset[np.dtype]
) -> Polynomial | None:
    match step.name, inputs:
        case "convert_element_type" | "copy", [p]:
            return p
        case "neg", [p]:
            return _scaled(p, -1)
        case "add", [p, q]:
            return _sum([*p.items(), *q.items()])
        case "sub", [p, q]:
            return _sum([*p.items(), *_scaled(q, -1).items()])
        case "mul", [p, q]:
            return _times(p, q)
        case "div", [p, q]:
            return _times(p, _reciprocal(q))
        case "square", [p]:
            return _power(p, 2)
        case "integer_pow", [p]:
            return _power(p, step.params["y"])
        case "pow", [p, q] if set(q) == {ONE}:
            return _power(p, q[ONE])
        case name, [p]:
            return _curve(name, p, types)
    return None


def _sum(terms: Iterable[tuple[tuple[int, str], float]]) -> Polynomial:
    total: Polynomial = collections.defaultdict(float)
    for term, factor in terms:
        total[term] += factor
    return dict(total)  # terms that cancel stay, since rounding may not cancel them


def _scaled(p: Polynomial, by: float) -> Polynomial:
    return {term: factor * by for term, factor in p.items()}


def _times(p: Polynomial | None, q: Polynomial | None) -> Polynomial | None:
    if p is None or q is None or (any(x for _, x in p) and any(x for _, x in q)):
        return None
    return _sum(
        ((i + j, one or other), u * v) for (i, one), u in p.items() for (j, other), v in q.items()
    )


def _power(p: Polynomial, exponent: float) -> Polynomial | None:
    if exponent not in (2, 3):
        return None
    return _times(p, p if exponent == 2 else _times(p, p))


def _reciprocal(p: Polynomial) -> Polynomial | None:
    if _close(p, {ONE: 1.0, (0, "exp(-x)"): 1.0}):
        return {(0, "logistic"): 1.0}
    return {ONE: 1 / p[ONE]} if set(p) == {ONE} and p[ONE] else None


def _curve(name: str, argument: Polynomial, types: frozenset[np.dtype]) -> Polynomial | None:
    def sign(forms: list[Polynomial]) -> int:
        signs = (s for s in (1, -1) for form in forms if _close(argument, _scaled(form, s)))
        return next(signs, 0)

    if name == "logistic" and sign([{X: 1.0}]) == 1:
        return {(0, "logistic"): 1.0}
    if name == "exp" and sign([{X: 1.0}]) == -1:
        return {(0, "exp(-x)"): 1.0}
    if name == "tanh" and (s := sign(_gelu_arguments(types)["tanh"])):
        return {(0, "tanh"): s}
    if name in ("erf", "erfc") and (s := sign(_gelu_arguments(types)["erf"])):
        return {(0, "erf"): s} if name == "erf" else {ONE: 1.0, (0, "erf"): -s}
    return None


@functools.cache
def _gelu_arguments(types: frozenset[np.dtype]) -> dict[str, list[Polynomial]]:
    """With the constants rounded to these types. A tolerance as wide would let near misses in."""
    root, cubic = math.sqrt(2 / math.pi), 0.044715
    forms: dict[str, list[Polynomial]] = {"tanh": [], "erf": []}
    for dtype in types.intersection(FLOATS) | {dtypes.FLOAT32}:
        exact = [root, cubic, root * cubic, math.sqrt(0.5), math.sqrt(2)]
        outer, inner, both, half, two = map(float, np.array(exact).astype(dtype))
        forms["tanh"] += [{X: outer, CUBE: outer * inner}, {X: outer, CUBE: both}]
        forms["tanh"] += [{X: root, CUBE: root * inner}]  # NumPy's float64 scalars promote
        forms["erf"] += [{X: half}, {X: 1 / two}]
    return forms


def _close(p: Polynomial, q: Polynomial) -> bool:
    return p.keys() == q.keys() and all(math.isclose(p[x], q[x], rel_tol=TOLERANCE) for x in p)


def _is_relu(step: Step) -> bool:
    """`max(x, 0)`, with the rule of `jax.nn.relu`. Without it, the slope at 0 is a half."""
    if step.name != "custom_jvp_call":
        return False
    body = step.params["call_jaxpr"]
    graph, (x,) = Graph.of(body), body.jaxpr.invars
    if not _matches(graph, graph.outputs[0], ("max", x, 0.0)):
        return False

    try:
        with step.eqn.ctx.manager:
            rule = jax.make_jaxpr(lambda x, dx: jax.jvp(step.bind, (x,), (dx,))[1])(x.aval, x.aval)
    except Exception:  # a user's rule may refuse, and the plain function would not have asked
        return False
    graph, (x, dx) = Graph.of(rule), rule.jaxpr.invars
    return _matches(graph, graph.outputs[0], ("select_n", ("gt", x, 0.0), 0.0, dx))


def _matches(graph: Graph, atom: Atom, pattern: Any) -> bool:
    """A pattern is a variable, a number, or a primitive's name and the patterns of its inputs."""
    if isinstance(pattern, float):
        return constant(graph, atom) == pattern
    if not isinstance(pattern, tuple):
        return atom is pattern
    step, (name, *inputs) = graph.producer(atom), pattern
    if step is None or step.name != name or len(step.inputs) != len(inputs):
        return False
    return all(_matches(graph, *pair) for pair in zip(step.inputs, inputs, strict=True))

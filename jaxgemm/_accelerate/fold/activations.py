"""Recognises the table's activations by what they compute.

Each value that depends on `x` alone is expanded into a polynomial in `x` and curves of it, so the
order of the factors does not matter. A constant may differ from ours only by the rounding of the
type that it is written in.
"""

import collections
import functools
import heapq
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Literal, Var

from jaxgemm._accelerate.graph import Atom, Graph, Step
from jaxgemm._base import dtypes
from jaxgemm._product.steps.activation import ACTIVATIONS, Spelling


class Curve(NamedTuple):
    name: str  # of a primitive
    argument: tuple[tuple[int, float], ...]  # each power of x, and its factor
    types: frozenset[np.dtype]  # in which those factors are written


Term = tuple[int, Curve | None]  # a power of x, times a curve
Polynomial = dict[Term, float]

ONE, X = (0, None), (1, None)
TOLERANCE = 9e-8  # for a constant that is computed in f32; less than its step above 1
MOST_STEPS = 48  # that are tried after one product
FLOATS = (*dtypes.KERNEL_RESULTS, np.dtype(np.float64))  # a cast to any other one is deliberate
_AT_ZERO = {"tanh": 0.0, "erf": 0.0, "logistic": 0.5}  # each is odd about that value
_DEEPEST = 6  # steps from a literal
_CONSTANT_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("broadcast_in_dim", "convert_element_type", "pvary", "reshard"), np.positive),
    "neg": np.negative,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
}


def activation_of(graph: Graph, x: Atom) -> tuple[str, Step] | None:
    """The name of an activation that is applied to `x`, and the step that completes it.

    One that is only a part of another gives way to it.
    """
    known: dict[Var, Polynomial] = {x: {X: 1.0}}
    written: dict[Var, frozenset[np.dtype]] = {x: frozenset()}  # the types of its constants
    pending = sorted(graph.positions[user] for user in graph.users(x))
    found, found_curves = None, set[Curve]()
    for _ in range(MOST_STEPS):
        if not pending:
            break
        step = graph.steps[heapq.heappop(pending)]
        output = step.outputs[0] if len(step.outputs) == 1 else None
        if output is None or output in known or not _is_like(output, x):
            continue
        inputs = [_polynomial(graph, known, atom) for atom in step.inputs]
        if not found and inputs == [known[x]] and _is_relu(step):
            return "relu", step
        if None in inputs:
            continue
        types = frozenset().union(*(_constant_types(written, atom) for atom in step.inputs))
        value = _expanded(step, inputs, types)  # type: ignore[arg-type]
        if value is None:
            continue
        name = _name_of(value)
        if name and (not found or (name != found[0] and _curves(value) == found_curves)):
            found, found_curves = (name, step), _curves(value)
        known[output], written[output] = value, types
        for user in graph.users(output):
            heapq.heappush(pending, graph.positions[user])
    return found


def is_read_for_its_sign(graph: Graph, x: Atom, activation: Step) -> bool:
    """Whether all else that reads a ReLU's argument only asks where it is positive."""
    others = [user for user in graph.users(x) if user is not activation]
    asks = (y.name == "gt" and _matches(graph, y.outputs[0], ("gt", x, 0.0)) for y in others)
    return bool(others) and x not in graph.returned and all(asks)


def _curves(p: Polynomial) -> set[Curve]:
    return {curve for _, curve in p if curve}


def _name_of(p: Polynomial) -> str | None:
    if len(curves := _curves(p)) != 1:
        return None
    (curve,) = curves
    spellings = ((name, x) for name, entry in ACTIVATIONS.items() for x in entry.spellings)
    return next((name for name, spelling in spellings if _spells(p, curve, spelling)), None)


def _spells(p: Polynomial, curve: Curve, spelling: Spelling) -> bool:
    form = {(spelling.power, curve): spelling.gain, (spelling.power, None): spelling.offset}
    if curve.name != spelling.curve or not _close(p, {x: y for x, y in form.items() if y}):
        return False
    # With the constants rounded to these types. A tolerance as wide would let near misses in.
    return any(
        _close(dict(curve.argument), argument)
        for dtype in curve.types.intersection(FLOATS) | {dtypes.FLOAT32}
        for argument in spelling.arguments(functools.partial(_rounded, dtype))
    )


def _rounded(dtype: np.dtype, number: float) -> float:
    return float(np.array(number).astype(dtype))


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
            return _quotient(p, q)
        case "square", [p]:
            return _power(p, 2)
        case "integer_pow", [p]:
            return _power(p, step.params["y"])
        case "pow", [p, q] if set(q) == {ONE}:
            return _power(p, q[ONE])
        case name, [p] if not step.params.get("accuracy"):  # no kernel follows a given one
            return _curve(name, p, types)
    return None


def _sum(terms: Iterable[tuple[Term, float]]) -> Polynomial:
    total: Polynomial = collections.defaultdict(float)
    for term, factor in terms:
        total[term] += factor
    return dict(total)  # terms that cancel stay, since rounding may not cancel them


def _scaled(p: Polynomial, by: float) -> Polynomial:
    return {term: factor * by for term, factor in p.items()}


def _times(p: Polynomial | None, q: Polynomial | None) -> Polynomial | None:
    if p is None or q is None or (_curves(p) and _curves(q)):
        return None
    return _sum(
        ((i + j, one or other), u * v) for (i, one), u in p.items() for (j, other), v in q.items()
    )


def _power(p: Polynomial, exponent: float) -> Polynomial | None:
    if exponent == -1:
        return _quotient({ONE: 1.0}, p)
    if exponent not in (2, 3):
        return None
    return _times(p, p if exponent == 2 else _times(p, p))


def _quotient(p: Polynomial, q: Polynomial) -> Polynomial | None:
    """By a number, or by `exp(u) + exp(v)`, in which `exp(u)` has the share `logistic(u - v)`."""
    if set(q) == {ONE} and q[ONE]:
        return _scaled(p, 1 / q[ONE])
    exponents = {curve: _exponent(curve) for _, curve in q if curve is None or curve.name == "exp"}
    if len(exponents) != 2 or q != {(0, curve): 1.0 for curve in exponents}:
        return None
    types = frozenset().union(*(curve.types for curve in _curves(q)))
    terms: list[tuple[Term, float]] = []
    for (power, own), factor in p.items():
        if own not in exponents:
            return None
        (other,) = exponents.keys() - {own}
        difference = _sum([*exponents[own].items(), *_scaled(exponents[other], -1).items()])
        if not (part := _times({(power, None): factor}, _curve("logistic", difference, types))):
            return None
        terms += part.items()
    return _sum(terms)


def _exponent(exp: Curve | None) -> Polynomial:
    return {(power, None): factor for power, factor in exp.argument} if exp else {}


def _curve(name: str, argument: Polynomial, types: frozenset[np.dtype]) -> Polynomial | None:
    """An odd curve gets the argument that starts positive, so that it has one spelling."""
    if name == "erfc":
        erf = _curve("erf", argument, types)
        return erf and _sum([(ONE, 1.0), *_scaled(erf, -1).items()])
    if name not in (*_AT_ZERO, "exp") or _curves(argument):
        return None
    terms = sorted((power, factor) for (power, _), factor in argument.items())
    if name == "exp" or terms[0][1] >= 0:
        return {(0, Curve(name, tuple(terms), types)): 1.0}
    mirrored = Curve(name, tuple((power, -factor) for power, factor in terms), types)
    return {(0, mirrored): -1.0, **({ONE: 2 * _AT_ZERO[name]} if _AT_ZERO[name] else {})}


def _close(p: Mapping[Any, float], q: Mapping[Any, float]) -> bool:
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


def constant(graph: Graph, atom: Atom, depth: int = _DEEPEST) -> float | None:
    """The finite real number that `atom` holds in every element, such as `sqrt(2 / pi)`."""
    dtype = atom.aval.dtype if isinstance(atom.aval, ShapedArray) else bool  # not a Ref
    is_float = jnp.issubdtype(dtype, jnp.floating)
    if not (is_float or jnp.issubdtype(dtype, jnp.integer)):
        return None
    value = atom.val if isinstance(atom, Literal) else graph.consts.get(atom)
    with np.errstate(all="ignore"):
        if value is None and is_float and depth:
            value = _computed(graph, atom, depth - 1)
        if value is None or isinstance(value, jax.core.Tracer) or np.ndim(value):
            return None
        number = float(np.asarray(value).astype(dtype))
    return number if np.isfinite(number) else None


def _computed(graph: Graph, atom: Atom, depth: int) -> Any:
    step = graph.producer(atom)
    if step is None or step.name not in _CONSTANT_RULES:
        return None
    inputs = [constant(graph, each, depth) for each in step.inputs]
    return None if None in inputs else _CONSTANT_RULES[step.name](*inputs)

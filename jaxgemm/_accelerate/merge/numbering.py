"""Gives values that are computed alike the same number, also within the calls that XLA inlines."""

import abc
import collections
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jaxgemm._accelerate.calls.closures import with_rules_as_called
from jaxgemm._accelerate.graph import Atom, Graph, Step, is_product
from jaxgemm._base import compat
from jaxgemm._base.tracing import at_any_depth
from jaxgemm._primitives.primitive import product_p

DEEPEST = 6  # levels of calls that are looked into
_MOST_STEPS = 2**14  # that are followed within one call, whose own calls may multiply
_LARGEST_READ = 2**12  # elements of a constant. A larger one equals only itself.

_ALWAYS_NEW = ("optimization_barrier", "rng_uniform", "create_token", "empty", "empty2")
_KEEP_THE_VALUE = ("copy", "name", "stop_gradient", "convert_element_type", "reshape")
_COMMUTATIVE = ("add", "add_any", "mul")

Numbers = tuple[int, ...]


def is_plain_call(step: Step) -> bool:
    return step.name == "jit" and not step.eqn.effects and compat.is_plain_jit(step.eqn)


class _Numbering(abc.ABC):
    """`numbers` has one for each variable of the graph."""

    def __init__(self, graph: Graph) -> None:
        self._known: dict[Hashable, int] = {}
        self._fresh = itertools.count()
        self._graphs: dict[Any, Graph] = {}
        self._operations: dict[Step, int | None] = {}
        self._calls: list[Step] = []  # those that are being looked into, outermost first
        self._room = 0
        self.numbers: dict[Atom, int] = {}
        for step in graph.steps:
            self._room = _MOST_STEPS
            self._follow(graph, step, self.numbers)

    @abc.abstractmethod
    def _outputs(self, step: Step, inputs: Numbers) -> Sequence[int]: ...

    def _may_repeat(self, eqn: JaxprEqn) -> bool:
        return not eqn.effects and eqn.primitive.name not in _ALWAYS_NEW

    def _follow(self, graph: Graph, step: Step, numbers: dict[Atom, int]) -> None:
        inputs = tuple(self._read(graph, atom, numbers) for atom in step.inputs)
        numbers.update(zip(step.outputs, self._outputs(step, inputs), strict=True))

    def _read(self, graph: Graph, atom: Atom, numbers: dict[Atom, int]) -> int:
        if isinstance(atom, Literal):
            return self._number(atom.aval, _by_bits(atom.val))
        if atom not in numbers:
            key = _by_bits(graph.consts[atom]) if atom in graph.consts else atom
            numbers[atom] = self._number(atom.aval, key)
        return numbers[atom]

    def _number(self, *key: Hashable) -> int:
        return self._known.setdefault(key, next(self._fresh))

    def _new(self, step: Step) -> list[int]:
        return [next(self._fresh) for _ in step.outputs]

    def _by_operation(self, step: Step, inputs: Numbers) -> list[int]:
        if step not in self._operations:
            may_repeat = self._may_repeat(step.eqn)
            self._operations[step] = self._number(*_operation(step)) if may_repeat else None
        if (operation := self._operations[step]) is None:
            return self._new(step)
        inputs = tuple(sorted(inputs)) if step.name in _COMMUTATIVE else inputs
        return [self._number(operation, inputs, index) for index in range(len(step.outputs))]

    def _through(self, call: Step, jaxpr: Any, inputs: Numbers) -> Sequence[int] | None:
        """Of the jaxpr's outputs. None if it lies too deep, or is too long."""
        if len(self._calls) == DEEPEST:
            return None
        closed = compat.closed_form(jaxpr)
        if jaxpr not in self._graphs:
            self._graphs[jaxpr] = Graph.of(closed)
        graph = self._graphs[jaxpr]
        if len(graph.steps) > self._room:
            return None
        self._room -= len(graph.steps)
        numbers = dict(zip(closed.jaxpr.invars, inputs, strict=True))
        self._calls.append(call)
        for step in graph.steps:
            self._follow(graph, step, numbers)
        self._calls.pop()
        return [self._read(graph, atom, numbers) for atom in graph.outputs]


class Values(_Numbering):
    """Equal as XLA sees them. Their derivatives may differ, and what a policy saves of them."""

    def __init__(self, graph: Graph) -> None:
        self._makers: dict[int, dict[Step, None]] = collections.defaultdict(dict)
        super().__init__(graph)

    def repeating_steps(self) -> set[Step]:
        """The products, and the plain calls that hold one, which another step also computes."""
        return {step for steps in self._makers.values() if len(steps) > 1 for step in steps}

    def _outputs(self, step: Step, inputs: Numbers) -> Sequence[int]:
        if step.name in _KEEP_THE_VALUE and _changes_nothing(step):
            return inputs
        if (body := _inlined_by_xla(step)) is not None:
            return self._through(step, body, inputs) or self._new(step)
        outputs = self._by_operation(step, inputs)
        if is_product(step.eqn) and all(map(is_plain_call, self._calls)):
            self._makers[outputs[0]][self._calls[0] if self._calls else step] = None
        return outputs


class Meanings(_Numbering):
    """Equal under every transformation, so that one may stand for the other."""

    def __init__(self, graph: Graph) -> None:
        self._first_calls: dict[int, Step] = {}
        self._slopes: dict[tuple[int, Step], Sequence[int] | None] = {}
        self._in_question: set[int] = set()
        super().__init__(graph)

    def _may_repeat(self, eqn: JaxprEqn) -> bool:
        return not _hides_meaning(eqn)

    def _outputs(self, step: Step, inputs: Numbers) -> Sequence[int]:
        if is_plain_call(step):
            return self._through(step, step.params["jaxpr"], inputs) or self._new(step)
        if step.name == "custom_jvp_call" and not step.eqn.effects:
            return self._with_rule(step, inputs) or self._new(step)
        return self._by_operation(step, inputs)

    def _with_rule(self, step: Step, inputs: Numbers) -> Sequence[int] | None:
        """Each call has a rule of its own, so two that are otherwise equal are differentiated."""
        values = self._through(step, step.params["call_jaxpr"], inputs)
        if values is None:
            return None
        source = step.params[compat.CUSTOM_RULES[step.name]].debug_info.func_src_info
        call = self._number(source, step.eqn.ctx, inputs, *values)
        first = self._first_calls.setdefault(call, step)
        if first is not step and call not in self._in_question:  # a rule calls its own function
            self._in_question.add(call)
            one, other = (self._slopes_of(call, x, inputs) for x in (first, step))
            self._in_question.remove(call)
            if one is None or one != other:
                return None
        return [self._number(call, index) for index in range(len(values))]

    def _slopes_of(self, call: int, step: Step, inputs: Numbers) -> Sequence[int] | None:
        if (call, step) not in self._slopes:
            tangents = tuple(self._number("tangent", call, x) for x in range(len(inputs)))
            rule = _traced_rule(step)
            self._slopes[call, step] = rule and self._through(step, rule, inputs + tangents)
        return self._slopes[call, step]


def _traced_rule(step: Step) -> Any:
    eqn, avals = with_rules_as_called(step.eqn), [atom.aval for atom in step.inputs]

    def rule(primals: list[Any], tangents: list[Any]) -> Any:
        return jax.jvp(lambda *args: compat.bind(eqn, *args), primals, tangents)

    try:
        with eqn.ctx.manager:
            return jax.make_jaxpr(rule)(avals, [aval.to_tangent_aval() for aval in avals])
    except Exception:  # a user's rule may refuse, and the plain function would not have asked
        return None


def _inlined_by_xla(step: Step) -> Any:
    if step.eqn.effects:
        return None
    if step.name in compat.CUSTOM_RULES:
        return step.params["call_jaxpr"]
    is_open_checkpoint = step.name == "remat2" and not _has_barrier(step.eqn)
    return step.params["jaxpr"] if is_open_checkpoint or is_plain_call(step) else None


def _has_barrier(checkpoint: JaxprEqn) -> bool:
    return checkpoint.params["differentiated"] and bool(np.any(checkpoint.params["prevent_cse"]))


def _changes_nothing(step: Step) -> bool:
    old, new = step.inputs[0].aval, step.outputs[0].aval
    is_alike = all(getattr(old, x, None) == getattr(new, x, None) for x in ("shape", "dtype"))
    return is_alike and len(step.inputs) == 1 and step.params.get("dimensions") is None


@at_any_depth
def _hides_meaning(eqn: JaxprEqn) -> bool:
    """Whether two such steps may mean more than one whose result is used twice.

    A rule in Python need not be linear, as one that clips a gradient is not.
    """
    name = eqn.primitive.name
    if eqn.effects or name in (*_ALWAYS_NEW, *compat.CUSTOM_RULES, "remat2"):
        return True
    return bool(compat.hijax_name(eqn)) or any(map(callable, eqn.params.values()))


def _operation(step: Step) -> tuple[Hashable, ...]:
    params, avals = step.params, tuple(var.aval for var in step.outputs)
    if step.eqn.primitive is product_p:  # what it also saves does not change its result
        params, avals = params | {"product": params["product"].without_added_results()}, avals[:1]
    return step.eqn.primitive, step.eqn.ctx, _by_bits(params), avals


def _by_bits(value: Any) -> Any:
    """A key under which 0.0 is not -0.0, and a NaN is itself. The graph keeps `value` alive."""
    if isinstance(value, tuple | list):
        return type(value), *map(_by_bits, value)
    if isinstance(value, Mapping):
        return frozenset((name, _by_bits(each)) for name, each in value.items())
    is_small_array = isinstance(value, np.ndarray | np.generic) and value.size <= _LARGEST_READ
    if is_small_array or isinstance(value, float | complex):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    if not isinstance(value, jax.Array):
        try:
            hash(value)
            return type(value), value
        except TypeError:
            pass
    return id(value)

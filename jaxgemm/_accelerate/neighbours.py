"""What XLA would make of the steps beside a product.

It joins neighbouring steps of most sorts into one *pass* over the arrays. Its own product kernels
also take in a chain of elementwise steps on either side, if each value in it has one use.
"""

from collections.abc import Collection

import numpy as np
from jax.extend.core import Var

from jaxgemm._accelerate.fold.names import is_name
from jaxgemm._accelerate.fold.views import is_broadcast, is_reshape
from jaxgemm._accelerate.graph import MOST_VIEWS, Atom, Graph, Step, variables
from jaxgemm._base.tracing import nested_equations

_ELEMENTWISE = frozenset(
    {
        *("abs", "add", "add_any", "clamp", "convert_element_type", "cos", "custom_jvp_call"),
        *("div", "erf", "exp", "exp2", "expm1", "integer_pow", "log", "log1p", "logistic", "max"),
        *("min", "mul", "neg", "pow", "rsqrt", "select_n", "sign", "sin", "sqrt", "square", "sub"),
        *("tanh", "eq", "ge", "gt", "le", "lt", "ne"),
    }
)
_PASSES = _ELEMENTWISE | {
    *("argmax", "argmin", "reduce_max", "reduce_min", "reduce_sum", "broadcast_in_dim"),
    *("concatenate", "dynamic_slice", "dynamic_update_slice", "gather", "pad", "rev", "slice"),
    *("split", "transpose", "unstack"),
}
_UPDATES = ("dynamic_update_slice", "scatter")


def is_made_by_a_pass(graph: Graph, var: Var) -> bool:
    step = graph.producer(_before_views(graph, var))
    return step is not None and step.name in _ELEMENTWISE


def keeps_its_type(graph: Graph, var: Var, last: Var) -> bool:
    """Whether all that is computed from it has its type, up to the step that makes `last`."""
    if (end := graph.producer(last)) is None:
        return False
    pending, found = [var], {var}
    while pending:
        users = (
            x for x in graph.users(pending.pop()) if graph.positions[x] <= graph.positions[end]
        )
        new = {output for step in users for output in step.outputs} - found
        pending += new
        found |= new
    return len({getattr(x.aval, "dtype", None) for x in found} - {np.dtype(bool)}) == 1


def feeds_only_passes(graph: Graph, var: Var, passed_on: Collection[int] = ()) -> bool:
    """`passed_on` has the positions of the graph's outputs that do so in its caller."""
    if var in graph.returned and any(
        x is var and index not in passed_on for index, x in enumerate(graph.outputs)
    ):
        return False
    return all(x.fusion is None and x.name in _PASSES for x in graph.users(var))


def has_fusable_source(graph: Graph, var: Var) -> bool:
    """Whether such a chain makes it, from one array that is no wider."""
    atom = made = _before_views(graph, var)
    for _ in range(MOST_VIEWS):
        step = graph.producer(atom)
        if step is None or step.name not in _ELEMENTWISE:
            return atom is not made and atom.aval.dtype.itemsize <= made.aval.dtype.itemsize
        whole = [x for x in variables(step.inputs) if _is_whole(graph, x, atom)]
        if graph.only_user(atom) is None or len(whole) != 1 or _hides_steps(step):
            return False
        atom = _before_views(graph, whole[0])
    return False


def has_fusable_use(graph: Graph, var: Var) -> bool:
    """Whether such a chain follows it, and then no other pass."""
    atom: Atom = var
    for _ in range(MOST_VIEWS):
        step = graph.only_user(atom)
        if step is None or step.fusion or not (step.name in _ELEMENTWISE or _moves_nothing(step)):
            return feeds_only_passes(graph, var) and not feeds_only_passes(graph, atom)
        atom = step.outputs[0]
    return False


def is_layer(graph: Graph, atom: Atom, given: Collection[Var]) -> bool:
    """Whether it is one of the `given` layers, or a stack at an index that is not known yet."""
    atom = _before_views(graph, atom)
    step = graph.producer(atom)
    if step is None or step.name != "dynamic_slice" or len(step.inputs) < 2:
        return isinstance(atom, Var) and atom in given
    stack, index = step.inputs[:2]
    return tuple(step.params["slice_sizes"][1:]) == stack.aval.shape[1:] and isinstance(index, Var)


def before_updates(graph: Graph, atom: Atom) -> Atom:
    """The array that it is, but for reshapes and for what was written into it."""
    return _before_views(graph, atom, also=_UPDATES)


def is_updated_argument(graph: Graph, var: Var) -> bool:
    whole = before_updates(graph, var)
    return whole is not _before_views(graph, var) and graph.producer(whole) is None


def _hides_steps(step: Step) -> bool:
    """Whether a custom rule stands for several, which may use a value twice."""
    if step.name != "custom_jvp_call":
        return False
    inner = nested_equations(step.params["call_jaxpr"].jaxpr)
    return sum(eqn.primitive.name in _ELEMENTWISE - {step.name} for eqn in inner) > 1


def _moves_nothing(step: Step) -> bool:
    return is_reshape(step) or is_name(step)


def _before_views(graph: Graph, atom: Atom, also: Collection[str] = ()) -> Atom:
    for step in graph.lineage(atom):
        if not (_moves_nothing(step) or step.name in also):
            break
        atom = step.inputs[0]
    return atom


def _is_whole(graph: Graph, atom: Atom, like: Atom) -> bool:
    step = graph.producer(atom)
    return atom.aval.shape == like.aval.shape and not (step and is_broadcast(step))

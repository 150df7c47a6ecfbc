"""Finds products that must all be taken or all be left, as attention's must.

A kernel reads and writes arrays as the program has them. XLA first moves the batch axes, M, N and K
of a dot together. An array that passes from a product of one sort to a product of the other is
then needed in both orders, and its copies cost more than either product can gain.

Likewise, devices add up the parts of a shared weight's gradient in one exchange only if the parts
lie alike.
"""

import collections
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping

from jax.extend.core import JaxprEqn, Var

from jaxgemm._accelerate.fold.fusion import MATRICES, Fusion, View
from jaxgemm._accelerate.fold.views import is_on_auto_axes, mesh_axes
from jaxgemm._accelerate.graph import Atom, Graph, Step, is_product, variables
from jaxgemm._product.arrays import RESULT
from jaxgemm._product.product import PARTIAL

Tie = dict[Step, tuple[str, ...]]  # each product, and its roles that XLA might have to transpose
_Members = list[tuple[Step, list[str]]]  # likewise
_SAME_ARRAY = ("convert_element_type", "transpose")


class _Sets:
    """Disjoint ones."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def root(self, member: Hashable) -> Hashable:
        while (parent := self._parents.get(member, member)) is not member:
            self._parents[member] = self._parents.get(parent, parent)
            member = parent
        return member

    def join(self, one: Hashable, other: Hashable) -> None:
        self._parents[self.root(one)] = self.root(other)


def ties(graph: Graph, is_differentiated: bool) -> list[Tie]:
    """Of two or more products."""
    tied = _Sets()
    roles: dict[Step, list[str]] = collections.defaultdict(list)
    for found in (*_sharing_shuffled_arrays(graph), *_sharing_sums(graph, is_differentiated)):
        if len({step for step, _ in found}) > 1:
            for step, shuffled in found:
                tied.join(step, found[0][0])
                roles[step] += shuffled
    groups: dict[Hashable, Tie] = collections.defaultdict(dict)
    for step, own in roles.items():
        groups[tied.root(step)][step] = tuple(own)
    return list(groups.values())


def _sharing_shuffled_arrays(graph: Graph) -> list[_Members]:
    ends = [(step, *end) for step in graph.steps if step.fusion for end in _ends(step.fusion)]
    if not any(is_shuffled for *_, is_shuffled in ends):
        return []
    for step in graph.steps:  # `where` may have left it
        if (
            step.fusion is None
            and step.name == "dot_general"
            and step.params["dimension_numbers"][1][0]
        ):
            ends += [(step, "", var, False) for var in variables([*step.inputs, *step.outputs])]
    flows, members = _flows(graph), collections.defaultdict(list)
    for step, role, var, is_shuffled in ends:
        members[flows.root(var)].append((step, [role] * is_shuffled))
    return [found for found in members.values() if any(roles for _, roles in found)]


def _sharing_sums(graph: Graph, is_differentiated: bool) -> list[_Members]:
    """On a mesh: those that make the parts of one gradient, or whose derivatives will."""
    split = [x for x in graph.steps if x.fusion and _may_be_split(x.fusion)]
    if len(split) < 2:
        return []
    totals = _Sets()
    for step in graph.steps:
        if added := step.fusion and step.fusion.operands.get(PARTIAL):
            if isinstance(added.atom, Var) and graph.only_user(added.atom):  # no residual stream
                totals.join(added.atom, step.outputs[0])
        elif step.name in ("add_any", *_SAME_ARRAY):
            for var in variables(step.inputs):
                totals.join(var, step.outputs[0])
    members: dict[Hashable, _Members] = collections.defaultdict(list)
    for step in split:
        for weight in _weights(graph, step.fusion) if is_differentiated else ():
            members["weight", totals.root(weight)].append((step, []))
        if _sums_over_devices(step.eqn):
            members["sum", totals.root(step.outputs[0])].append((step, []))
    return list(members.values())


def _may_be_split(fusion: Fusion) -> bool:
    matrices = (fusion.operands[role].atom for role in ("a", "b"))
    return any(any(mesh_axes(x)) or is_on_auto_axes(x) for x in matrices)


def _weights(graph: Graph, fusion: Fusion) -> list[Atom]:
    """Its `a` counts only if that is an argument, as in Equinox's `w @ x`."""
    a, b = (fusion.operands[role].atom for role in ("a", "b"))
    is_argument = all(step.name in _SAME_ARRAY for step in graph.lineage(a))
    return variables([a, b] if is_argument else [b])


def _sums_over_devices(eqn: JaxprEqn) -> bool:
    """Or may, on Auto axes."""
    if eqn.primitive.name != "dot_general":
        return False
    (contracted, _), _ = eqn.params["dimension_numbers"]
    is_split = any(mesh_axes(eqn.invars[0])[axis] for axis in contracted)
    return is_split or any(map(is_on_auto_axes, eqn.invars))


def _flows(graph: Graph) -> _Sets:
    """Values that are one array on its way through the steps between products."""
    flows = _Sets()
    for step in graph.steps:
        first: dict[int, Var] = {}
        for var in () if is_product(step.eqn) else (*step.outputs, *variables(step.inputs)):
            if (size := _size(var)) > 1:
                flows.join(var, first.setdefault(size, var))
    return flows


def _size(atom: Atom) -> int:
    shape = getattr(atom.aval, "shape", ())
    return math.prod(shape) if all(isinstance(size, int) for size in shape) else 1


def _ends(fusion: Fusion) -> Iterator[tuple[str, Var, bool]]:
    """Its arrays, and whether each is shuffled. None of plain matrices, which suit both."""
    views = {x: fusion.operands[x] for x in MATRICES if x in fusion.operands}
    views[RESULT] = fusion.result
    a, b, result = (set(views[x].labels) for x in ("a", "b", RESULT))
    sides = {x: (x in a, x in b, x in result) for x in a | b | result}
    shuffled = {role: _is_shuffled(view, sides) for role, view in views.items()}
    is_batched = any(size != 1 and all(sides[x]) for x, size in fusion.result.sizes.items())
    for role, view in views.items():
        if (is_batched or any(shuffled.values())) and isinstance(view.atom, Var):
            yield role, view.atom, shuffled[role]


def _is_shuffled(view: View, sides: Mapping[int, tuple[bool, ...]]) -> bool:
    """Unless its batch axes come first, and those of each of M, N and K lie together."""
    long = (sides[label] for label, size in view.sizes.items() if size != 1)
    runs = [side for side, _ in itertools.groupby(long)]
    return len(runs) > len(set(runs)) or any(map(all, runs[1:]))

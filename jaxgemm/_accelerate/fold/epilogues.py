"""Folds what follows a product into it, one step at a time.

Each rule takes a fusion and the only user of its result, and gives the longer fusion or None.
"""

import dataclasses
from collections.abc import Callable, Collection, Sequence

import numpy as np
from jax.extend.core import Literal

from jaxgemm._accelerate.fold import views
from jaxgemm._accelerate.fold.activations import activation_of, constant, is_read_for_its_sign
from jaxgemm._accelerate.fold.fusion import Fusion, View, kernel_takes
from jaxgemm._accelerate.fold.gating import gated_halves, multiplications
from jaxgemm._accelerate.fold.names import is_name, named
from jaxgemm._accelerate.graph import MOST_VIEWS, Atom, Graph, Step
from jaxgemm._base import dtypes
from jaxgemm._product.steps import Addend, Curve
from jaxgemm._product.steps.activation import Activation
from jaxgemm._product.steps.alpha import Alpha
from jaxgemm._product.steps.bias import Bias
from jaxgemm._product.steps.gate import Gate
from jaxgemm._product.steps.residual import Residual
from jaxgemm._product.steps.scale import Scale

Rule = Callable[[Graph, Fusion, Step], Fusion | None]


class Epilogues:
    """Of one product, whose operands the kernel reads as these types."""

    def __init__(self, graph: Graph, types: Sequence[np.dtype], taken: Collection[Step]) -> None:
        self._graph, self._types, self._taken = graph, types, taken

    def extended(self, fusion: Fusion) -> list[Fusion]:
        """`fusion` and each longer one. The last is the one to run."""
        if not dtypes.is_wide_float(fusion.result.dtype):  # it wraps, or is coarsely rounded
            return self._grown([fusion], (_reshaped, _transposed, _named))
        chain = self._up_to_activation(fusion, LINEAR_RULES)
        gated = gated_halves(
            self._graph, chain[-1], lambda half: self._up_to_activation(half, LAYOUT_RULES)[-1]
        )
        return chain + self.finished(gated) if gated else chain

    def _up_to_activation(self, fusion: Fusion, rules: Sequence[Rule]) -> list[Fusion]:
        chain = self._grown([fusion], rules)
        # If there are casts before an activation, the narrowest form is the one to save.
        places = sorted(range(len(chain)), key=lambda x: (chain[x].result.dtype.itemsize, -x))
        found = [(at, activated) for at in places if (activated := self._activated(chain[at]))]
        if not found:
            return self._without_widening(chain)
        # A factor may belong to an activation, which then reaches further than the part after it.
        at, activated = max(found, key=lambda x: self._position(x[1]))
        return chain[: at + 1] + self.finished(activated)

    def _position(self, fusion: Fusion) -> int:
        step = self._graph.producer(fusion.result.atom)
        return self._graph.positions[step] if step else 0

    def finished(self, fusion: Fusion) -> list[Fusion]:
        """After an activation or a gate."""
        return self._without_widening(self._grown([fusion], LAYOUT_RULES))

    def _activated(self, fusion: Fusion) -> Fusion | None:
        found = activation_of(self._graph, fusion.result.atom)
        if found is None:
            return None
        longer, var = fusion.then(Activation(found[0])), found[1].outputs[0]
        # XLA's pass for a gate would apply it for nothing, and a derivative would save one more.
        gates_on_xla = not fusion.product.takes(Gate()) and any(multiplications(self._graph, var))
        if gates_on_xla or not self._can_write(longer, var):
            return None
        signs = found[0] == "relu" and is_read_for_its_sign(
            self._graph, fusion.result.atom, found[1]
        )
        return longer.replace(
            result=fusion.result.at(var), saved=(fusion.result,), saves_signs=signs
        )

    def _grown(self, chain: list[Fusion], rules: Sequence[Rule]) -> list[Fusion]:
        while step := self._graph.only_user(chain[-1].result.atom):
            if step in self._taken or len(chain) > MOST_VIEWS:
                break
            longer = next(
                filter(None, (rule(self._graph, chain[-1], step) for rule in rules)), None
            )
            if longer is None or not self._can_write(longer, longer.result.atom):
                break
            narrowed = not all(views.holds(x.result.dtype, chain[0].result.dtype) for x in chain)
            if narrowed and longer.result.dtype != chain[-1].result.dtype:
                break  # a cast down and up again asks for the rounding
            chain.append(longer)
        return chain

    def _can_write(self, fusion: Fusion, var: Atom) -> bool:
        a, b = self._types
        return not var.aval.weak_type and kernel_takes(fusion.product, a, b, var.aval.dtype)

    def _without_widening(self, chain: list[Fusion]) -> list[Fusion]:
        """XLA fuses a widening cast into its user for nothing, where we would write more bytes."""
        narrowest = min(fusion.result.dtype.itemsize for fusion in chain)

        def pays(fusion: Fusion) -> bool:
            var = fusion.result.atom
            is_written_anyway = var in self._graph.returned and not self._graph.users(var)
            return fusion.result.dtype.itemsize == narrowest or is_written_anyway

        while len(chain) > 1 and not pays(chain[-1]):
            chain.pop()
        return chain


def _recast(graph: Graph, fusion: Fusion, step: Step) -> Fusion | None:
    is_float_cast = views.is_cast(step) and dtypes.is_wide_float(step.outputs[0].aval.dtype)
    if not (is_float_cast or views.is_idle_rounding(step)):
        return None
    curves, width = fusion.product.steps_of(Curve), step.outputs[0].aval.dtype.itemsize
    if curves and any(x.follows(curves) and x.dtype.itemsize < width for x in fusion.product.names):
        return None  # the name would pass to a larger array
    return fusion.replace(result=fusion.result.at(step.outputs[0]))


def _named(graph: Graph, fusion: Fusion, step: Step) -> Fusion | None:
    if not is_name(step):
        return None
    return named(fusion, step).replace(result=fusion.result.at(step.outputs[0]))


def _reshaped(graph: Graph, fusion: Fusion, step: Step) -> Fusion | None:
    if not views.is_reshape(step):
        return None
    return fusion.replace(result=fusion.result.at(step.outputs[0]))


def _transposed(graph: Graph, fusion: Fusion, step: Step) -> Fusion | None:
    if step.name != "transpose" or "c" in fusion.operands:  # c must lie as the result does
        return None
    result = views.rearranged(fusion.result, step.outputs[0], step.params["permutation"])
    return fusion.replace(result=result) if result else None


def _scaled(graph: Graph, fusion: Fusion, step: Step) -> Fusion | None:
    if step.name == "neg":
        return _times(fusion, -1.0, step)
    other = _other_operand(fusion, step) if step.name in ("mul", "div") else None
    if other is None or (step.name == "div" and other is step.inputs[0]):
        return None
    if number := constant(graph, other):
        return _times(fusion, number if step.name == "mul" else 1 / number, step)
    scalar = _addend(graph, fusion, other)
    if step.name == "div" or scalar is None or scalar.labels or "alpha" in fusion.operands:
        return None
    longer = _times(fusion, 1.0, step)
    learned = Alpha(fusion.alpha.value, keeps_sum_as=dtypes.FLOAT32)
    casts = (*fusion.casts, ("alpha", dtypes.FLOAT32))
    return longer and longer.then(learned, alpha=scalar).replace(casts=casts)


def _times(fusion: Fusion, factor: float, step: Step) -> Fusion | None:
    """alpha scales the product alone, so it cannot follow an addition."""
    alpha, limits = fusion.alpha.value * factor, np.finfo(np.float32)
    if fusion.product.steps_of(Addend) or not limits.tiny <= abs(alpha) <= limits.max:
        return None
    if any(name.follows([fusion.alpha]) for name in fusion.product.names):
        return None  # one step cannot be on both sides of a name
    longer = fusion.then(dataclasses.replace(fusion.alpha, value=alpha))
    return longer.replace(result=fusion.result.at(step.outputs[0]))


def _scaled_by_vector(graph: Graph, fusion: Fusion, step: Step) -> Fusion | None:
    other = _other_operand(fusion, step) if step.name == "mul" else None
    scale, product = other and _addend(graph, fusion, other), fusion.product
    if scale is None or any(isinstance(x, Scale | Addend) for x in product.steps):
        return None
    # Against a single row, a gate looks like a vector too. A parameter is not computed.
    is_whole = scale.shape == views.long_sizes(fusion.result.shape)
    is_given = all(views.is_reshape(x) or views.is_cast(x) for x in graph.lineage(scale.atom))
    if not _is_vector(fusion, scale) or (is_whole and not is_given):
        return None
    # Its gradient reads the sum as the program wrote it.
    longer = fusion.then(Scale(keeps_sum_as=product.dtype), d_scale=scale)
    return longer.replace(result=fusion.result.at(step.outputs[0]))


def _biased(graph: Graph, fusion: Fusion, step: Step) -> Fusion | None:
    found = None if "bias" in fusion.operands else _sum(graph, fusion, step)
    if found is None or not _is_vector(fusion, found[1]):
        return None
    longer, bias, sign = found
    return longer.then(Bias(), bias=bias).replace(negates_bias=sign < 0)


def _is_vector(fusion: Fusion, view: View) -> bool:
    """Along M or along N, maybe one for each matrix of a batch."""
    a, b = (set(fusion.operands[role].labels) for role in ("a", "b"))
    long = {label for label, size in fusion.result.sizes.items() if size != 1}
    return set(view.labels) - (a & b) in ((a - b) & long, (b - a) & long)


def _with_residual(graph: Graph, fusion: Fusion, step: Step) -> Fusion | None:
    """An array of the result's shape: a residual, or another term of a gradient."""
    found = None if "c" in fusion.operands else _sum(graph, fusion, step)
    if found is None or found[1].shape != views.long_sizes(fusion.result.shape):
        return None
    longer, c, sign = found
    # Waiting for a c that comes much later would keep the operands alive until then.
    if not graph.can_precede([c.atom], graph.producer(fusion.result.atom) or step):
        return None
    return longer.then(Residual(sign), c=c)


def _sum(graph: Graph, fusion: Fusion, step: Step) -> tuple[Fusion, View, float] | None:
    """For a sum or difference: the fusion that ends there, the other term, and its sign."""
    other = _other_operand(fusion, step) if step.name in ("add", "add_any", "sub") else None
    addend = other and _addend(graph, fusion, other)
    if addend is None:
        return None
    if step.name == "sub" and other is step.inputs[0]:
        negated = _times(fusion, -1.0, step)
        return (negated, addend, 1.0) if negated else None
    longer = fusion.replace(result=fusion.result.at(step.outputs[0]))
    return longer, addend, -1.0 if step.name == "sub" else 1.0


def _other_operand(fusion: Fusion, step: Step) -> Atom | None:
    """Of an elementwise step, if that gives the result's own type and sharding."""
    own = fusion.result.atom
    if step.outputs[0].aval != own.aval:
        return None
    return step.inputs[1] if step.inputs[0] is own else step.inputs[0]


def _addend(graph: Graph, fusion: Fusion, atom: Atom) -> View | None:
    """An elementwise operand, with only the labels along which it varies."""
    result, axes = fusion.result, views.long_axes(atom.aval.shape)
    # Only steps that no other fusion can end on or absorb, or that product would run twice.
    while step := graph.producer(atom):
        if views.is_broadcast(step):
            position = dict(zip(views.long_axes(atom.aval.shape), axes, strict=True))
            axes = [position[axis] for axis in views.kept_by(step)]
        elif not (views.is_lone_pvary(graph, step) or _widens(step)):
            break
        atom = step.inputs[0]
    spec = atom.aval.sharding.spec
    if spec.reduced or spec.unreduced or atom.aval.dtype not in dtypes.KERNEL_RESULTS:
        return None
    labels = []
    for own, stretch in views.matching_axes(result.shape, result.atom.aval.shape):
        varies = {axis in axes for axis in stretch}
        if len(varies) > 1:
            return None
        labels += [result.labels[axis] for axis in own if True in varies]
    if isinstance(atom, Literal) and not labels:
        return None
    return View(atom, tuple(labels), tuple(result.sizes[label] for label in labels))


def _widens(step: Step) -> bool:
    return (
        views.is_cast(step)
        and step.inputs[0].aval.dtype in dtypes.KERNEL_INPUTS
        and step.outputs[0].aval.dtype == dtypes.FLOAT32
    )


LAYOUT_RULES = (_recast, _reshaped, _transposed, _named)
LINEAR_RULES = (*LAYOUT_RULES, _scaled, _scaled_by_vector, _biased, _with_residual)

"""What a product computes, apart from its operands' values and sizes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.sharding import NamedSharding

from jaxgemm._base import dtypes
from jaxgemm._base.meshes import permuted_sharding
from jaxgemm._base.options import Options, Taking
from jaxgemm._base.tracing import Arrays, Shape
from jaxgemm._product.arrays import Labels, Result, convert
from jaxgemm._product.context import Context
from jaxgemm._product.curves import apply_curves
from jaxgemm._product.encoding import DECODERS, TWINS, Encoding, unpacked_type
from jaxgemm._product.exchange import Exchange
from jaxgemm._product.names import Name
from jaxgemm._product.steps import Addend, Applier, Curve, Factor, Inputs, Step
from jaxgemm._product.steps.gate import HalvedGate
from jaxgemm._product.steps.residual import Residual
from jaxgemm._product.steps.save import Save
from jaxgemm._quant.packing import packed_length

T = TypeVar("T")

MAX_DIMENSION = 2**31 - 1
GROUPING = ("group_sizes", "group_offset")  # of a ragged product
(PARTIAL,) = Residual.arrays  # the role in which one launch hands its sum to the next


def known_size(operand: Any) -> int:
    """A symbolic length counts as 1: it is a batch's, and the other operand is the weight."""
    return math.prod(length for length in operand.shape if isinstance(length, int))


def check_dimensions(name: str, shape: tuple[Any, ...]) -> None:
    if any(isinstance(size, int) and size > MAX_DIMENSION for size in shape):
        raise ValueError(
            f"{name} has shape {shape}, but no dimension may exceed 2^31 - 1 = "
            f"{MAX_DIMENSION}. Split that axis in two with a reshape."
        )


@dataclasses.dataclass(frozen=True, repr=False)
class Product:
    """The sum `a . b`, in the manner of an einsum, and the `steps` that follow it.

    Each axis of each operand has a label. A label below `rank` names that axis of the result, and
    is on `a`, on `b` or on both. A larger one is contracted, and is on both `a` and `b` only. An
    operand is broadcast along the result axes that it lacks, so transposes, broadcasts, vmap and
    backward products all change labels and move no data.

    With an `encoding`, `a` or `b` or both hold codes, and have scales.

    With an `up` it is gated, and has a second branch, `a . up`. Only `b` and `up` may then be
    narrow, and they have the same type, shape, labels and encoding. With `halves`, the two
    branches come from `b` alone.
    """

    labels: tuple[tuple[str, Labels], ...]  # for each operand that is present
    output: Result  # its labels count up from 0
    precision: Any
    options: Options
    steps: tuple[Step, ...] = ()  # in their `order`
    encoding: Encoding | None = None
    exchange: Exchange | None = None  # without one, devices add up wide sums
    names: tuple[Name, ...] = ()  # in the program's order; the result of its curves has none
    notes: tuple[Any, ...] = ()  # `Reason`s for `explain`: what was done on the way here
    context: Context | None = None  # None for a direct call
    as_called: lax.DotDimensionNumbers | None = None  # a drop-in's own, until its axes change

    @classmethod
    def labelled(
        cls,
        axes: Mapping[str, Sequence[int]],
        result: Sequence[int],
        *,
        dtype: np.dtype,
        steps: Iterable[Step] = (),
        **fields: Any,
    ) -> Self:
        """Over axes that are labelled with any integers. Steps that do nothing are left out."""
        needed = _in_order(step for step in steps if step.is_left_with(axes))
        return cls((), Result((), dtype), steps=needed, **fields).relabelled(axes, result)

    @classmethod
    def from_dimension_numbers(
        cls, a_rank: int, b_rank: int, dimension_numbers: lax.DotDimensionNumbers, **fields: Any
    ) -> Product:
        (a_contracted, b_contracted), (a_batch, b_batch) = dimension_numbers
        a, b = list(range(a_rank)), list(range(a_rank, a_rank + b_rank))
        for a_axis, b_axis in zip(
            (*a_batch, *a_contracted), (*b_batch, *b_contracted), strict=True
        ):
            b[b_axis] = a[a_axis]
        result = [*a_batch, *(x for x in a if x not in b), *(x for x in b if x not in a)]
        return cls.labelled({"a": a, "b": b}, result, **fields)

    @property
    def axes(self) -> dict[str, Labels]:
        return dict(self.labels)

    @property
    def result(self) -> Labels:
        return self.output.labels

    @property
    def rank(self) -> int:
        return len(self.output.labels)

    @property
    def dtype(self) -> np.dtype:
        return self.output.dtype

    @property
    def results(self) -> tuple[Result, ...]:
        """The output, and then those that the steps add."""
        added = (step.results(self.output, self.branch_count) for step in self.steps)
        return (self.output, *itertools.chain(*added))

    @property
    def contracted(self) -> Labels:
        return tuple(label for label in self.axes["a"] if label >= self.rank)

    @property
    def reduced(self) -> Labels:
        """The labels along which shards hold partial sums."""
        return self.contracted

    @property
    def anchored(self) -> Labels:
        """The labels whose split is kept before any other."""
        return ()

    @property
    def positional(self) -> Labels:
        """The labels along which a shard must know where it starts."""
        return ()

    @property
    def gated(self) -> bool:
        return "up" in self.axes

    @property
    def halves(self) -> HalvedGate | None:
        return next(iter(self.steps_of(HalvedGate)), None)

    @property
    def branch_count(self) -> int:
        return 2 if self.gated or self.halves else 1

    @property
    def quantized_roles(self) -> tuple[str, ...]:
        return self.encoding.roles if self.encoding else ()

    @property
    def is_scaled_pair(self) -> bool:
        return self.encoding is not None and self.encoding.is_pair

    @property
    def is_linear(self) -> bool:
        return not self.steps_of(Curve)

    @property
    def stays_f32(self) -> bool:
        """Whether the program sees all the bits of an f32 sum."""
        return (self.output.finished_as or self.dtype) == dtypes.FLOAT32

    @property
    def step_roles(self) -> tuple[str, ...]:
        """The operands that are read element by element, after the sum."""
        axes = self.axes
        return tuple(x for step in self.steps for x in (*step.arrays, *step.scalars) if x in axes)

    @property
    def step_arrays(self) -> tuple[str, ...]:
        """Those of them that are no scalars."""
        return tuple(role for step in self.steps for role in step.arrays)

    def steps_of(self, sort: Callable[..., T]) -> list[T]:
        """Those that are instances of this class."""
        return [step for step in self.steps if isinstance(step, sort)]  # type: ignore[arg-type, misc]

    def takes(self, step: Step) -> bool:
        """Whether this kind's kernels apply it. Otherwise XLA applies all steps, after them."""
        return True

    @property
    def xla_splits_it(self) -> bool:
        """Codes are decoded shard by shard even for XLA, which would else send what it decoded."""
        return self.encoding is None

    @property
    def rounds_sum_on_xla(self) -> bool:
        """Before its steps, as the program did. A gradient's factor may keep f16 in range."""
        if not (self.steps and self.context):
            return not self.steps
        is_in_range = self.dtype == dtypes.BFLOAT16 or self.context.is_in_one_type
        return is_in_range and self.dtype == self.context.sums_as and self.dtype.itemsize == 2

    def branches(self, operands: Mapping[str, T]) -> list[dict[str, T]]:
        """The operands of `linear()`: one set, or if gated one for the gate and one for `up`."""
        first = {role: value for role, value in operands.items() if role not in TWINS}
        if not self.gated:
            return [first]
        shared = {role: value for role, value in first.items() if role not in TWINS.values()}
        return [first, shared | {own: operands[x] for x, own in TWINS.items() if x in operands}]

    def by_branch(self, sums: Sequence[jax.Array]) -> Sequence[jax.Array]:
        """From a value for each set of operands that `branches` gives."""
        return self.halves.branches(*sums) if self.halves else sums

    def named(self, operands: Iterable[T]) -> dict[str, T]:
        """A primitive's operands, by role."""
        return dict(zip(self.axes, operands, strict=True))

    def ordered(self, operands: Mapping[str, T]) -> list[T]:
        return [operands[role] for role in self.axes]

    def sizes(self, operands: Mapping[str, Any]) -> dict[int, int]:
        """The size of each label, from anything with a `.shape`."""
        sizes = {
            label: size
            for role in ("a", "b")
            for label, size in zip(self.axes[role], operands[role].shape, strict=True)
        }
        if self.encoding and self.encoding.packed_label is not None:
            sizes[self.encoding.packed_label] = self.encoding.packed_length
        return sizes

    def is_static(self, operands: Mapping[str, Any]) -> bool:
        """Whether no size is symbolic."""
        return all(isinstance(size, int) for size in self.sizes(operands).values())

    def depth(self, sizes: Mapping[int, int]) -> int:
        """K: the terms in each sum."""
        return math.prod(sizes[label] for label in self.contracted)

    def shape(self, role: str, sizes: Mapping[int, int]) -> Shape:
        """Of an operand, with codes counted one by one."""
        return tuple(sizes[label] for label in self.axes[role])

    def buffer_shape(self, role: str, sizes: Mapping[int, int]) -> Shape:
        """Of an operand as it is stored."""
        encoding, role = self.encoding, TWINS.get(role, role)
        if encoding and role in DECODERS:
            return tuple(-(-sizes[label] // encoding.block(label)) for label in self.axes[role])
        packed = encoding.packed_label if encoding and role in encoding.roles else None
        return tuple(packed_length(sizes[x]) if x == packed else sizes[x] for x in self.axes[role])

    def element_type(self, role: str, operands: Mapping[str, Any]) -> np.dtype:
        """Of an operand; of its codes if those are packed."""
        if self.encoding and (own := TWINS.get(role, role)) in self.encoding.roles:
            return self.encoding.code_type(own)
        return operands[role].dtype

    def can_split(self, label: int, size: int, shards: int) -> bool:
        """Whether each of that many shards along a label is a product of its own."""
        if self.halves and label == self.halves.label:
            return shards == 1
        has_codes = any(label in self.axes[role] for role in self.quantized_roles)
        if self.encoding is None or shards == 1 or not has_codes:
            return True
        granule = self.encoding.granule(label)
        # Uneven shards have padding. Along K, no code or scale would do as its zero.
        return (granule == 1 and label < self.rank) or size % (shards * granule) == 0

    def resized(self, sizes: Mapping[int, int]) -> Product:
        """For operands with these sizes, such as one device's shards."""
        if self.encoding is None or self.encoding.packed_label is None:
            return self
        length = sizes[self.encoding.packed_label]
        encoding = dataclasses.replace(self.encoding, packed_length=length)
        return dataclasses.replace(self, encoding=encoding)

    def starting_at(
        self, starts: Mapping[int, Any], operands: Mapping[str, Any]
    ) -> tuple[Product, Mapping[str, Any]]:
        """For shards that start at these indices of the `positional` labels that are split."""
        return self, operands

    def mapped_with(self, roles: Collection[str]) -> Sequence[str]:
        """The operands that need an entry for each index, where `vmap` maps those."""
        return ()

    def result_shape(self, operands: Mapping[str, Any]) -> Shape:
        return self.result_sizes(self.sizes(operands))

    def result_sizes(self, sizes: Mapping[int, int]) -> Shape:
        halved = self.halves.label if self.halves else None
        return tuple(sizes[x] // 2 if x == halved else sizes[x] for x in self.result)

    def relabelled(
        self, axes: Mapping[str, Sequence[int]], result: Sequence[int] | None = None
    ) -> Self:
        """The same settings over other axes, labelled with any integers."""
        result = self.result if result is None else result
        of_steps = (role for step in self.steps for role in (*step.arrays, *step.scalars))
        roles = [x for x in ("a", "b", *of_steps, *DECODERS, *TWINS, *GROUPING) if x in axes]
        in_order = itertools.chain(result, *(axes[role] for role in roles))
        number = {label: index for index, label in enumerate(dict.fromkeys(in_order))}
        return dataclasses.replace(
            self,
            labels=tuple((role, tuple(number[label] for label in axes[role])) for role in roles),
            output=Result(tuple(range(len(result))), self.dtype, self.output.finished_as),
            steps=tuple(step.renumbered(number) for step in self.steps),
            as_called=None,
            **self._renumbered_fields(number),
        )

    def _renumbered_fields(self, number: Mapping[int, int]) -> dict[str, Any]:
        return {"encoding": self.encoding.renumbered(number) if self.encoding else None}

    def writing(self, **changes: np.dtype | None) -> Self:
        """With another `dtype` or `finished_as` for its output."""
        return dataclasses.replace(self, output=dataclasses.replace(self.output, **changes))  # type: ignore[arg-type]

    def taken(self, taking: Taking) -> Self:
        return dataclasses.replace(self, options=dataclasses.replace(self.options, taking=taking))

    def untimed(self) -> Self:
        """On the kernels, even if XLA is predicted to be faster."""
        return self.taken(max(self.options.taking, Taking.UNTIMED))

    def noting(self, note: Any, **changes: Any) -> Self:
        """With these changes to its fields, and the `Reason` for them."""
        return dataclasses.replace(self, notes=(*self.notes, note), **changes)

    def naming(self, names: Iterable[Name]) -> Self:
        """With these names in place of its own."""
        names = tuple(names)
        return self if names == self.names else dataclasses.replace(self, names=names)

    def then(self, step: Step, **axes: Labels) -> Self:
        """With this step, in place of any of its class, and these labels for its operands."""
        others = (x for x in self.steps if type(x) is not type(step))
        longer = dataclasses.replace(self, steps=_in_order([*others, step]))
        return longer.relabelled({**self.axes, **axes}) if axes else longer

    def applying_unwidened(self, roles: Sequence[str]) -> Self:
        """With these among the `unwidened` of its `exchange`, if it has one."""
        if self.exchange is None or not roles:
            return self
        exchange = dataclasses.replace(self.exchange, unwidened=(*self.exchange.unwidened, *roles))
        return dataclasses.replace(self, exchange=exchange)

    def keeping(self, is_kept: Callable[[Step], Any]) -> Self:
        """With only some of its steps, and without the operands of the others."""
        steps = tuple(filter(is_kept, self.steps))
        if len(steps) == len(self.steps):
            return self
        gone = {role for step in self.steps if step not in steps for role in step.roles}
        labels = tuple((role, axes) for role, axes in self.labels if role not in gone)
        return dataclasses.replace(self, labels=labels, steps=steps)

    def restricted(self, roles: Iterable[str]) -> Self:
        """With only these operands, and the steps that are left with them."""
        kept = set(roles)
        labels = tuple((role, axes) for role, axes in self.labels if role in kept)
        if len(labels) == len(self.labels):
            return self
        encoding = None if kept.isdisjoint(DECODERS) else self.encoding
        fewer = dataclasses.replace(self, labels=labels, encoding=encoding)
        return fewer.keeping(lambda step: step.is_left_with(kept))

    def saving(self) -> Self:
        """With the curves' argument, of each branch, as further results."""
        return self.then(Save())

    def without_added_results(self) -> Self:
        return self.keeping(lambda step: not step.results(self.output, 1))

    def linear(self) -> Self:
        """The curves' argument."""
        linear = self.keeping(lambda step: isinstance(step, Factor | Addend))
        return linear.naming(name for name in self.names if name.branch == 0)

    def continued(self) -> Self | None:
        """With the `PARTIAL` result of `linear()` for its addends. None if its kind cannot."""
        if not self.takes(Residual()):
            return None
        rest = self.keeping(lambda step: not isinstance(step, Addend))
        return rest.then(Residual(), **{PARTIAL: self.result})

    def scaled(self) -> Self:
        """The term that is linear in `a` and in `b`."""
        return self.keeping(lambda step: isinstance(step, Factor)).naming(())

    def bare(self, dtype: np.dtype) -> Self:
        """`a . b` alone, as `dtype`."""
        return self.keeping(lambda step: False).naming(()).writing(dtype=dtype)

    def summed(self, operands: Mapping[str, Any]) -> Self:
        """`a . b` alone and not yet rounded, for steps that XLA applies."""
        a, b = operands["a"].dtype, operands["b"].dtype
        wide_type = dtypes.epilogue_type if self.encoding else dtypes.accumulator_type
        return self.bare(wide_type(a, b, self.dtype))

    def unfinished(self, operands: Mapping[str, Any]) -> Self:
        """`summed`, for a sum whose only use is this product's own `finish`."""
        finished_as = self.output.finished_as or self.argument_type(operands)
        return self.summed(operands).writing(finished_as=finished_as)

    def as_rounded(self) -> Self | None:
        """`a . b` alone, if the program rounds it before its steps. That halves what XLA reads."""
        return self.bare(self.dtype) if self.context and self.rounds_sum_on_xla else None

    def whole(self, operands: Mapping[str, Any]) -> Self:
        """Both `halves` as one result, in the type in which the program has them."""
        return self.bare(self.argument_type(operands))

    def exchanged_type(self, operands: Mapping[str, Any]) -> np.dtype | None:
        """To which each device rounds its partial sum. None if that stays as it is `summed`."""
        if self.exchange and self.exchange.dtype.itemsize < self.summed(operands).dtype.itemsize:
            return self.exchange.dtype
        return None

    def inputs(self, operands: Mapping[str, Any], wide: ShapedArray) -> Inputs:
        """For its steps, which work on a sum of that type."""
        return Inputs(operands, self.axes, wide, self.exchange.unwidened if self.exchange else ())

    def wide_type(self, operands: Mapping[str, Any]) -> np.dtype:
        """In which the steps work."""
        return dtypes.epilogue_type(operands["a"].dtype, operands["b"].dtype, self.dtype)

    def finish(self, sums: Sequence[jax.Array], operands: Mapping[str, Any]) -> Arrays:
        """Its results from the sum of each of its `branches`, on XLA's ops and rounded once.

        A value with a name is rounded too, as the program has it.
        """
        if not (self.steps or self.names):
            return (convert(sums[0], self.dtype),)
        is_narrow = self._only_adds(sums[0], operands) or self._suits_cublas(sums[0], operands)
        dtype = self.dtype if is_narrow else self.wide_type(operands)
        wide = [convert(each, dtype) for each in self.by_branch(sums)]
        inputs = self.inputs(operands, jax.typeof(wide[0]))
        linear = [step for step in self.steps if isinstance(step, Factor | Addend)]
        for name in self.names:
            for step in [x for x in linear if name.follows([x])]:
                wide[0] = step.apply(wide[0], inputs)
                linear.remove(step)
            wide[name.branch] = name.given_to(wide[name.branch])
        for step in linear:
            wide[0] = step.apply(wide[0], inputs)
        values: Arrays = tuple(wide)
        if curves := self.steps_of(Curve):
            # The mixed-input kernels hold the first branch in the result's type.
            a, b = (dtypes.is_narrow(self.element_type(role, operands)) for role in ("a", "b"))
            dtype = self.argument_type(operands)
            values = apply_curves(curves, dtype, dtype if b and not a else None, values)
        return tuple(convert(x, own.dtype) for x, own in zip(values, self.results, strict=False))

    def _only_adds(self, total: jax.Array, operands: Mapping[str, Any]) -> bool:
        """Whether its steps are one addition of two arrays of the result's type.

        Widening them would change no bit, but XLA would then merge their all-reduces in f32.
        """
        is_sum = self.steps in ((Residual(1),), (Residual(-1),)) and "beta" not in self.axes
        return is_sum and total.dtype == operands[PARTIAL].dtype == self.dtype

    def _suits_cublas(self, total: jax.Array, operands: Mapping[str, Any]) -> bool:
        """Whether it would apply the steps as the program has them. Widened, they take a pass."""
        if not (self.context and self.context.is_in_one_type and total.dtype == self.dtype):
            return False
        appliers = (step.applier(operands, self.dtype, has_tangent=False) for step in self.steps)
        is_written_so = all(step.is_as_written(operands, self.dtype) for step in self.steps)
        return is_written_so and all(x == Applier.CUBLAS for x in appliers)

    def in_two_passes(self, operands: Mapping[str, Any], multiply: Callable[..., Any]) -> Arrays:
        """`multiply(product, operands)` gives the wide sum of each branch, and XLA the rest."""
        bare = self.unfinished(operands)
        return self.finish([multiply(bare, x) for x in self.branches(operands)], operands)

    def argument_type(self, operands: Mapping[str, Any]) -> np.dtype:
        """In which derivatives keep the curves' argument: the result's, unless coarse."""
        a, b = operands["a"].dtype, operands["b"].dtype
        if self.is_linear or not dtypes.is_inexact(self.dtype):
            return self.dtype
        is_asked = any(curve.needs_wide_argument for curve in self.steps_of(Curve))
        is_coarse = is_asked or dtypes.is_narrow(self.dtype)
        if is_coarse or any(x != self.dtype for x in (a, b) if dtypes.is_wide_float(x)):
            return self.wide_type(operands)
        return self.dtype

    def groups(self) -> tuple[Labels, Labels, Labels]:
        """The result's labels on both operands (batch), on `a` alone (M) and on `b` alone (N)."""
        a, b = self.axes["a"], self.axes["b"]
        return (
            tuple(label for label in self.result if label in a and label in b),
            tuple(label for label in a if label not in b),
            tuple(label for label in b if label not in a),
        )

    def dimension_numbers(self) -> tuple[lax.DotDimensionNumbers, Labels]:
        """The arguments of the matching `lax.dot_general`, and the labels of its result."""
        batch, m, n = self.groups()

        def positions(labels: Labels) -> tuple[Labels, Labels]:
            a, b = (tuple(map(self.axes[role].index, labels)) for role in ("a", "b"))
            return a, b

        return self.as_called or (positions(self.contracted), positions(batch)), (*batch, *m, *n)

    def output_type(
        self, avals: Mapping[str, ShapedArray], out_sharding: NamedSharding | None
    ) -> ShapedArray:
        operands = dict(avals)
        if (encoding := self.encoding) and not encoding.is_pair:
            role, dtype = encoding.narrow_role, operands[encoding.wide_role].dtype
            shape = self.shape(role, self.sizes(operands))
            operands[role] = unpacked_type(operands[role], shape, dtype)
        for role, aval in operands.items():
            check_dimensions(role, aval.shape)
        # JAX's own rule gives the sharding, varying axes and weak type, and their errors.
        dimension_numbers, order = self.dimension_numbers()
        result, _ = lax.dot_general_p.abstract_eval(
            operands["a"],
            operands["b"],
            dimension_numbers=dimension_numbers,
            precision=self.precision,
            preferred_element_type=None,
            out_sharding=permuted_sharding(out_sharding, order),
        )
        return result.update(
            shape=self.result_shape(operands),
            dtype=self.dtype,
            sharding=permuted_sharding(result.sharding, np.argsort(order)),
        )

    def as_lax(
        self, operands: Mapping[str, Any], out_sharding: Any
    ) -> tuple[Primitive, dict[str, Any]]:
        """The primitive of JAX's that it stands for, and its parameters for `a` and `b`."""
        return lax.dot_general_p, {
            "dimension_numbers": self.dimension_numbers()[0],
            "precision": self.precision,
            "preferred_element_type": self.dtype,
            "out_sharding": out_sharding,
        }

    def _letters(self) -> dict[int, str]:
        letters = {}
        for letter, group in zip("bmnk", (*self.groups(), self.contracted), strict=True):
            for index, label in enumerate(group):
                letters[label] = letter if len(group) == 1 else f"{letter}{index}"
        return letters

    def subscripts(self) -> str:
        """In `einsum`'s notation, such as "mk,kn->mn"."""
        letters = self._letters()
        spelled = ["".join(map(letters.__getitem__, x)) for x in (*self.axes.values(), self.result)]
        return f"{','.join(spelled[:-1])}->{spelled[-1]}"

    def __repr__(self) -> str:
        settings = {"precision": self.precision, **dataclasses.asdict(self.options)}
        del settings["taking"]
        shown = [*map(repr, self.steps), *(f"{name}={x}" for name, x in settings.items() if x)]
        if self.encoding:
            shown += [f"{role}={code_type}" for role, code_type in self.encoding.code_types]
        return " ".join([self.subscripts(), f"of {','.join(self.axes)}", *shown])


def _in_order(steps: Iterable[Step]) -> tuple[Step, ...]:
    return tuple(sorted(steps, key=lambda step: step.order))

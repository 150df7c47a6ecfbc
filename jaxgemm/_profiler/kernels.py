"""The table of kernels, and what the planner says about each for a problem."""

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax

import jaxgemm
from jaxgemm._base import extension
from jaxgemm._base.devices import planning_device
from jaxgemm._base.options import ignoring_time
from jaxgemm._base.precision import TF32
from jaxgemm._explain.report import XLA, Entry
from jaxgemm._explain.walk import first_router, verdicts
from jaxgemm._profiler.problems.arrays import SUM_TYPES, TYPES, ElementType, find_type
from jaxgemm._profiler.problems.base import Problem
from jaxgemm._profiler.problems.gemm import GemmProblem

_LOAD_WIDTHS = re.compile(r"(_a\d+b\d+)?_align\d+$")
OP_CLASSES = {  # CUTLASS's class of each family
    "wgmma": "tensorop",
    "mma": "tensorop",
    "wmma": "wmmatensorop",
    "simt": "simt",
    "dp4a": "simt",
}


class Unsupported(ValueError):
    """Neither a kernel nor XLA can run the problem as asked."""


@dataclass(frozen=True)
class KernelInfo:
    name: str
    family: str
    element: ElementType | None  # of both operands, or of the wide one; None if it takes any
    unit_strides: str  # the contiguous axis of each operand, such as "kn"; "" if it takes any
    narrow: str = ""  # "any", "packed" or "bytes" for a mixed-input kernel
    accum: ElementType | None = None  # the type of its sums, if that is not its operands' default
    load_bytes: int = 0  # of a and of b together, if it is a dense portable kernel
    other_elements: tuple[ElementType, ...] = ()  # that either operand may have instead
    ragged: str = ""  # "rows", "depth" or "any" for a grouped kernel
    tile: tuple[int, int, int] = (1, 1, 1)
    cluster: tuple[int, int] = (1, 1)

    @property
    def op_class(self) -> str:
        return OP_CLASSES[self.family]

    def cutlass_name(self, operation: str) -> str:
        """With the class and the operation in the family's place, as in `sm90_tensorop_gemm_`."""
        architecture, _, rest = self.name.split("_", 2)
        is_sgemm = operation == "gemm" and self.op_class == "simt" and self.element == TYPES["f32"]
        return f"{architecture}_{self.op_class}_{'sgemm' if is_sgemm else operation}_{rest}"

    @property
    def instance(self) -> str:
        """What it shares with the kernels that differ from it only in their loads' widths."""
        return _LOAD_WIDTHS.sub("", self.name) if self.load_bytes else self.name

    @property
    def needs_packed_codes(self) -> bool:
        """Whether it takes only a 4-bit `QuantizedArray`."""
        return self.narrow == "packed"

    @property
    def is_for_4_bit_codes(self) -> bool:
        """Also true of the one tile whose stages have no room for wider codes."""
        return self.needs_packed_codes or "_narrow_128x256x128_" in self.name

    @property
    def takes_anything(self) -> bool:
        return self.element is None and not self.unit_strides

    def operand_layouts(self, result_layout: str) -> tuple[str, str] | None:
        """The layouts of A and B that it reads in place, or fastest."""
        axes = "mk" if "_across_" in self.name else self.unit_strides
        if not axes:
            return ("row", "column") if self.family == "wgmma" and not self.narrow else None
        a_axis, b_axis = axes[0], axes[1]
        if result_layout == "column":  # the operands are swapped
            a_axis, b_axis = b_axis, a_axis
        return "row" if a_axis == "k" else "column", "column" if b_axis == "k" else "row"

    def multiplies(self, a: ElementType, b: ElementType) -> bool:
        """Whether a dense kernel has these types."""
        return {a, b} <= {self.element, *self.other_elements}

    def is_built_for(self, problem: GemmProblem) -> bool:
        """Whether it has the problem's types and layouts."""
        a, b = problem.a, problem.b
        if self.narrow:
            if not problem.is_mixed or self.element != problem.wide_type:
                return False
            is_packed = problem.scaling is not None and problem.narrow.element.bits == 4
            if self.narrow == "bytes":
                return problem.narrow.element.bits == 8
            return is_packed or not self.needs_packed_codes
        has_types = self.element is None or (
            self.multiplies(a.element, b.element) and self.accum == problem.accum
        )
        has_layouts = self.operand_layouts(problem.c.layout) == (a.layout, b.layout)
        return has_types and (has_layouts or not self.unit_strides)


@dataclass(frozen=True)
class Plan:
    pick: str  # a kernel, or "xla"
    reason: str
    estimates: Mapping[str, float] = field(default_factory=dict)  # us, of each that can run it
    rejected: Mapping[str, str] = field(default_factory=dict)
    workspace_bytes: int = 0
    if_forced: str = ""  # the planner's choice, where the pick is XLA though a kernel could run it
    if_untimed: str = ""  # likewise, where XLA has it only for being faster

    def why_not(self, kernel: str) -> str:
        return self.rejected.get(kernel, self.reason)


def table(operation: type[Problem] = GemmProblem) -> list[KernelInfo]:
    return [_describe(kernel) for kernel in operation.native_kernels()]


def _describe(kernel: Any) -> KernelInfo:
    names = ["tf32"] if kernel.precision == TF32 else kernel.dtypes or [kernel.dtype]
    element, *others = map(find_type, names)
    return KernelInfo(
        kernel.name,
        kernel.family,
        element,
        kernel.layout,
        kernel.narrow,
        TYPES[kernel.precision] if kernel.precision in SUM_TYPES else None,
        sum(kernel.load_bytes),
        tuple(filter(None, others)),
        kernel.ragged,
        kernel.tile,
        kernel.cluster,
    )


def matching(
    operation: type[Problem], wanted: Sequence[str], ignored: Sequence[str]
) -> list[KernelInfo]:
    """As in CUTLASS, a glob may match any part of a name. Failing that, of a CUTLASS name."""
    kernels = table(operation)

    def matched(glob: str) -> set[str]:
        pattern = f"*{glob.lower()}*"
        return {x.name for x in kernels if fnmatch.fnmatchcase(x.name, pattern)} or {
            x.name for x in kernels if fnmatch.fnmatchcase(x.cutlass_name(operation.kind), pattern)
        }

    names = set[str]().union(*map(matched, wanted)).difference(*map(matched, ignored))
    return [kernel for kernel in kernels if kernel.name in names]


def named_with_widths(operation: type[Problem], wanted: Sequence[str]) -> frozenset[str]:
    """The kernels that a glob asks for by their alignment, and not only by their kind."""
    globs = [glob for glob in wanted if "align" in glob.lower()]
    return frozenset(kernel.name for kernel in matching(operation, globs, []))


def widest(operation: type[Problem], names: Collection[str], plan: Plan) -> set[str]:
    """Of each instance among these, the kernel with the widest loads that can run the problem."""
    wanted = set(names)
    named = [kernel for kernel in table(operation) if kernel.name in wanted]
    named.sort(key=lambda kernel: (kernel.name in plan.estimates, kernel.load_bytes))
    return set({kernel.instance: kernel.name for kernel in named}.values())


def is_portable(name: str) -> bool:
    return name.startswith(("sm75_", "sm80_")) and not is_reference(name)


def is_reference(name: str) -> bool:
    return bool(name == extension.native().REFERENCE_KERNEL)


def is_postscaled(name: str) -> bool:
    """Whether it scales the f32 sum of each group, where the others scale and round each weight."""
    return "_postscaled_" in name


def multiplies_codes(name: str) -> bool:
    """Whether it takes an 8-bit pair as it is. Any other gets the operands dequantized."""
    return "_fp8_" in name or "_int8_" in name or (bool(name) and is_reference(name))


def launch_counts() -> Counter[str]:
    return Counter(extension.native().kernel_counts() if extension.is_built() else {})


def plan(problem: Problem, device: str | None = None, batch_invariant: bool = False) -> Plan:
    """For the named card, or for where a call would run here.

    Estimates are for the operands as they lie. A forced kernel of another layout could also run,
    after a transposing copy, but its time would say little about the kernel.
    """
    if reason := problem.why_unsupported():
        raise Unsupported(reason)
    shapes = problem.input_shapes
    product = jax.jit(problem.with_jaxgemm)  # so that it is traced once for the same options

    def explain(kernel: str | None) -> Entry:
        with jaxgemm.options(kernel=kernel, batch_invariant=batch_invariant):
            return jaxgemm.explain(product, *shapes, device=device)[0]

    try:
        chosen = explain(None)
    except ValueError as error:  # the options need a kernel, and none takes these types
        raise Unsupported(getattr(error, "fault", error)) from None
    if_forced = if_untimed = ""
    if chosen.kernel == XLA:
        try:
            if (if_forced := explain("*").kernel) == XLA:
                return Plan(XLA, "the kernels need an NVIDIA GPU")
        except ValueError:  # no kernel takes these types
            return Plan(XLA, chosen.reason)
        with ignoring_time():
            if_untimed = "" if (untimed := explain(None).kernel) == XLA else untimed
    with jaxgemm.options(batch_invariant=batch_invariant, device=device):
        estimates, rejected = verdicts(product, shapes, planning_device(device))
    instead = if_forced, if_untimed
    return Plan(chosen.kernel, chosen.reason, estimates, rejected, chosen.workspace_bytes, *instead)


def bare_plan(problem: Problem, kernel: str, device: Any) -> Any:
    """The extension's plan under `options(kernel=...)`. None if XLA would have a part in it."""
    with jaxgemm.options(kernel=kernel):
        found = first_router(problem.with_jaxgemm, problem.input_shapes, device).best()
    is_bare = not any(rewrite.notes() for rewrite in found.rewrites)
    return found.call.plan if found.call and is_bare else None

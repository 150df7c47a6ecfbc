"""A convolution in the form that the extension takes, and its arrays."""

import dataclasses
import functools

import numpy as np

from jaxgemm._base.devices import planning_device
from jaxgemm._base.extension import native
from support.guard_bands import CheckedValues, assert_no_faults, describe_fault
from support.kernel_table import kind, one_of_each
from support.mixed_values import f32, typed
from tools.fuzz.oracles.conv import Case

BY_TMA, GATHERING = "*_align8", "*_align1"


@dataclasses.dataclass(frozen=True)
class Conv:
    """As in a product, the input is `a`, the filter `b` and the result `d`."""

    case: Case
    dtype: str = "bfloat16"
    flips: bool = False
    out_dtype: str = ""  # `dtype` if not given

    roles = ("a", "b", "d")

    def __post_init__(self):
        object.__setattr__(self, "out_dtype", self.out_dtype or self.dtype)

    def shape(self, role):
        case = self.case
        return {"a": case.input_shape, "b": case.filter_shape, "d": case.result_shape}[role]

    def dtype_of(self, role):
        return self.out_dtype if role == "d" else self.dtype

    def operands(self, addresses=None):
        """As keywords of `plan_conv` and `launch_conv_for_test`."""
        addresses, case = addresses or {}, self.case
        x, w, y = (
            native().Operand(self.dtype_of(x), self.shape(x), range(4), addresses.get(x, 0))
            for x in self.roles
        )
        window = native().Window(
            strides=case.strides,
            input_dilation=case.lhs_dilation,
            tap_dilation=case.rhs_dilation,
            padding=[before for before, _ in case.padding],
            flips=self.flips,
            contracts_last=case.layout == "HWOI",
        )
        return {"x": x, "w": w, "y": y, "window": window}

    def plan(self, addresses=None, **request):
        operands = self.operands(addresses)
        return native().plan_conv(**operands, device=planning_device(None), **request)

    def kernels(self, addresses=None, glob="*"):
        """Every one that matches and takes it."""
        able = self.plan(addresses, kernel=glob).estimates
        return [kernel for kernel in conv_kernels() if kernel.name in able]

    def of_each_kind(self, addresses=None):
        """A name for each loader, schedule and height. The width varies by problem."""
        return self._one_of_each(lambda x: (x.alignment_bytes, kind(x.name), x.tile[0]), addresses)

    def of_each_loader(self, addresses=None):
        """The gathering kernel, and one that uses TMA if any can."""
        return self._one_of_each(lambda x: x.alignment_bytes, addresses)

    def _one_of_each(self, key, addresses):
        return one_of_each(self.kernels(addresses), key, f"{self}{addresses}")


@functools.cache
def conv_kernels():
    return native().conv_kernels()


class ConvValues(CheckedValues):
    """Seeded values whose sums f32 holds exactly, or with `exact=False` show their order."""

    def __init__(self, problem, exact=True):
        rng = np.random.default_rng(0)

        def draw(shape):
            if not exact:
                return typed(rng.standard_normal(shape, np.float32), problem.dtype)
            # No zeros, so that every term counts.
            return typed([-2, -1, 1, 2], problem.dtype)[rng.integers(4, size=shape, dtype=np.uint8)]

        self.problem, self.buffers = problem, {role: draw(problem.shape(role)) for role in "ab"}

    @functools.cached_property
    def expected(self):
        problem, x, w = self.problem, self.buffers["a"], self.buffers["b"]
        with np.errstate(invalid="ignore"):
            exact = problem.case.forward(x, w[::-1, ::-1] if problem.flips else w)
        return f32(f32(exact).astype(problem.out_dtype))

    def fault(self, kernel, result):
        """What is wrong with that kernel's result, or None."""
        got, expected = f32(result), self.expected
        is_wrong = (got != expected) & ~(np.isnan(got) & np.isnan(expected))
        return describe_fault(kernel, got, expected, is_wrong)


def check(problems, choose):
    """Runs each problem on the kernels that `choose(problem)` names."""
    assert_no_faults(*(ConvValues(problem).faults(choose(problem)) for problem in problems))

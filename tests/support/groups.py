"""Groups of dense kernels with one type and precision, and products that suit each."""

import dataclasses
import fnmatch
import functools
import re
import zlib

import jax.numpy as jnp
import numpy as np
import pytest

import jaxgemm
from jaxgemm._base.extension import is_built, native
from support.einsum import Einsum
from support.forcing import gemm_in
from support.kernel_table import kind

FAST_ACCUM = "ANY_F8_ANY_F8_F32_FAST_ACCUM"
# The unit-stride axes of a, of b and of the result.
EIGHT_LAYOUTS = [a + b + d for a in "km" for b in "nk" for d in "nm"]


@dataclasses.dataclass(frozen=True)
class Group:
    """The kernels that match `glob` and take such operands."""

    glob: str
    dtype: str
    precision: str  # as the planner names it

    def __str__(self):
        return self.glob.removesuffix("_a*").removesuffix("_*") + (
            "_f16acc" if self.precision == "f16" and "_f16acc" not in self.glob else ""
        )

    @property
    def kernels(self):
        alike = (x for x in dense_kernels() if self.dtype in x.dtypes)
        return [x for x in alike if x.precision == self.precision and self.has(x.name)]

    def names_by_layout(self):
        """Of Hopper's kernels. All take two K-major operands, unless they read a across K."""
        names = {}
        for x in self.kernels:
            names.setdefault("mk" if "across" in kind(x.name) else "kk", []).append(x.name)
        return names

    def has(self, name):
        return fnmatch.fnmatchcase(name, self.glob)

    def ran(self, launched):
        """Whether something ran, and all of it on these kernels."""
        return set() < set(launched.names) <= {kernel.name for kernel in self.kernels}

    @property
    def is_integer(self):
        return self.dtype == "int8"

    @property
    def sum_dtype(self):
        """The result type that hides nothing of the sums."""
        return "int32" if self.is_integer else "float32"

    @property
    def out_dtype(self):
        """`gemm`'s default."""
        return {"int8": "int32", "float8_e4m3fn": "bfloat16"}.get(self.dtype, self.dtype)

    @property
    def step(self):
        """Slices of K are multiples of it."""
        return 128 // jnp.dtype(self.dtype).itemsize

    @property
    def jax_precision(self):
        exact = "highest" if self.dtype == "float32" else None
        return {"full": exact, "tf32": None, "f16": "F16_F16_F16", "fast": FAST_ACCUM}[
            self.precision
        ]

    def einsum(self, spec, sizes, **dtypes):
        return Einsum(spec, sizes, **self._types(dtypes))

    def matrices(self, m, k, n, layout="kn", batch=1, **dtypes):
        return Einsum.matrices(m, k, n, layout, batch, **self._types(dtypes))

    def _types(self, given):
        types = {"dtype": self.dtype, "out_dtype": self.sum_dtype, "precision": self.precision}
        return types | given

    def pick(self, problem, offsets=None, **request):
        """The planner's choice among these kernels."""
        plan = problem.plan(offsets, kernel=self.glob, **request)
        assert plan.kernel, plan.reason
        return plan.kernel

    def able(self, problem, offsets=None, **request):
        """Those of these kernels that take it."""
        plan = problem.plan(offsets, kernel=self.glob, **request)
        assert plan.kernel, f"{plan.reason}, in {problem}"
        names = plan.estimates
        return [kernel for kernel in self.kernels if kernel.name in names]

    def of_each_kind(self, problem, offsets=None, **request):
        """For each kind, the name of one that takes it. Which tile that is varies by problem."""
        by_kind, turn = {}, zlib.crc32(str(problem).encode())
        for kernel in self.able(problem, offsets, **request):
            by_kind.setdefault(kind(kernel.name), []).append(kernel.name)
        return [names[turn % len(names)] for names in by_kind.values()]

    def gemm(self, *operands, layout="kn", **keywords):
        """Of operands that are `stored_as` that layout."""
        with jaxgemm.options(kernel=self.glob):
            return gemm_in(layout, *operands, precision=self.jax_precision, **keywords)

    def inexact(self, shape, seed=0):
        """Values whose sums show their order; integers reach every value of the type."""
        rng = np.random.default_rng([seed, *shape])
        values = rng.integers(-128, 128, shape) if self.is_integer else rng.standard_normal(shape)
        return values.astype(jnp.dtype(self.dtype))


@functools.cache
def dense_kernels():
    return [kernel for kernel in native().kernels() if not kernel.narrow] if is_built() else []


def each(name, groups):
    return pytest.mark.parametrize(name, groups, ids=str)


def _groups(glob_of):
    kernels = [kernel for kernel in dense_kernels() if any(kernel.load_bytes)]
    return list(dict.fromkeys(Group(glob_of(x.name), x.dtype, x.precision) for x in kernels))


# An instance has a name for each pair of load widths, and a family has several tiles.
INSTANCES = _groups(lambda name: re.sub(r"(_a\d+b\d+)?_align\d+$", "_a*", name))
FAMILIES = _groups(lambda name: "_".join([*name.split("_")[:3], "*"]))


each_instance = each("instance", INSTANCES)
each_family = each("family", FAMILIES)

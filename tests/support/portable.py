"""The dense portable kernels, as tests take them: by compiled instance, and by family."""

import dataclasses
import fnmatch
import functools
import re

import jax.numpy as jnp
import numpy as np
import pytest

import jaxgemm
from jaxgemm._extension import is_built, native
from support.einsum import Einsum
from support.forcing import gemm_in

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
        return [x for x in _dense_kernels() if _group_of(x, self.glob) == self and self.has(x.name)]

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
        return "int32" if self.is_integer else self.dtype

    @property
    def jax_precision(self):
        exact = "highest" if self.dtype == "float32" else None
        return {"full": exact, "tf32": None, "f16": "F16_F16_F16"}[self.precision]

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
def _dense_kernels():
    return [kernel for kernel in native().kernels() if any(kernel.load_bytes)] if is_built() else []


def _group_of(kernel, glob):
    return Group(glob, kernel.dtype, kernel.precision)


def _groups(glob_of):
    return list(dict.fromkeys(_group_of(x, glob_of(x.name)) for x in _dense_kernels()))


# An instance has a name for each pair of load widths, and a family has several tiles.
INSTANCES = _groups(lambda name: re.sub(r"(_a\d+b\d+)?_align\d+$", "_a*", name))
FAMILIES = _groups(lambda name: "_".join([*name.split("_")[:3], "*"]))


def each(name, groups):
    return pytest.mark.parametrize(name, groups, ids=str)


each_instance = each("instance", INSTANCES)
each_family = each("family", FAMILIES)

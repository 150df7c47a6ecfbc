"""An `Einsum` or `MixedProblem` with a bias, an activation or a gate, as the planner takes it."""

import dataclasses

from jaxgemm._base.devices import planning_device
from jaxgemm._base.extension import native
from jaxgemm._product.encoding import TWINS
from support.einsum import Einsum
from support.kernel_table import is_portable, on_tensor_cores, smallest_and_largest
from support.mixed_problem import MixedProblem

SAVED = ("saved", "saved_up")
LIKE = {**TWINS, **dict.fromkeys(SAVED, "d")}


@dataclasses.dataclass(frozen=True)
class Fused:
    product: Einsum | MixedProblem  # whose result has a batch axis, rows and columns
    activation: str = ""
    bias: str | None = None  # those of the result's axes "bmn" that it has
    bias_dtype: str = "float32"
    gated: bool = False
    saves: bool = False
    d_scale: str | None = None  # as for the bias, whose type it has

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def is_mixed(self):
        return isinstance(self.product, MixedProblem)

    @property
    def out_dtype(self):
        return self.product.out_dtype

    @property
    def saved(self):
        return SAVED[: 1 + self.gated] if self.saves else ()

    @property
    def roles(self):
        """Of every buffer."""
        own = self.product.axes if self.is_mixed else self.product.letters
        ups = [twin for twin, role in TWINS.items() if self.gated and role in own]
        return [*own, *self.vectors, *ups, *self.saved]

    @property
    def vectors(self):
        """The axes of each, by role."""
        given = {"bias": self.bias, "d_scale": self.d_scale}
        return {role: axes for role, axes in given.items() if axes is not None}

    def shape(self, role):
        if role not in self.vectors:
            return self.product.shape(LIKE.get(role, role))
        return tuple(
            size if axis in self.vectors[role] else 1
            for axis, size in zip("bmn", self.shape("d"), strict=True)
        )

    def dtype_of(self, role):
        if role in self.vectors:
            return self.bias_dtype
        return self.product.dtype_of(LIKE.get(role, role))

    def operands(self, addresses=None):
        """As keywords of `plan` and `launch_for_test`."""
        addresses, twins = addresses or {}, {}
        for role in filter(LIKE.__contains__, self.roles):
            twins.setdefault(LIKE[role], []).append(addresses.get(role, 0))
        keywords = {**self.product.operands(addresses, twins), "activation": self.activation}
        for role in self.vectors:
            address = addresses.get(role, 0)
            keywords[role] = native().Operand(self.bias_dtype, self.shape(role), [0, 1, 2], address)
        return keywords

    def plan(self, addresses=None, device=None, **request):
        """For the named card, else this machine's GPU, else an H100."""
        settings = {"gated": self.gated, "saves": self.saves, "device": planning_device(device)}
        return native().plan(**self.operands(addresses), **settings, **request)

    def kernels(self, addresses=None, every=False, **request):
        """The tensor-core kernels that take it: `every` one, or each kind's extremes."""
        able = self.plan(addresses, **request).estimates
        portable = self.is_mixed and self.product.portable
        is_wanted = is_portable if portable else on_tensor_cores
        kernels = [x for x in native().kernels() if x.name in able and is_wanted(x.name)]
        assert kernels, f"no tensor-core kernel takes {self}"
        return [x.name for x in kernels] if every or portable else smallest_and_largest(kernels)

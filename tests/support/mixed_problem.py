"""A product with a narrow operand, in the form that the extension's planner takes."""

import dataclasses

from jaxgemm._base.devices import planning_device
from jaxgemm._base.extension import native
from support.kernel_table import REMEDIES, kind, mixed_kernels, smallest_and_largest

FOUR_BIT_TYPES = ["int4", "uint4", "float4_e2m1fn"]


@dataclasses.dataclass(frozen=True)
class MixedProblem:
    """`x[M, K] @ weights[K, N]`, or with `side="a"` its transpose, `weights.T @ x.T`."""

    m: int
    k: int
    n: int
    code: str = "int4"
    wide: str = "bfloat16"
    block: tuple | None = None  # along K, then N, where None is the whole axis; None for raw codes
    scale: str | None = None  # by default the wide type
    zero: str | None = None
    side: str = "b"
    x_axes: str = "mk"  # as they lie in memory
    codes_axes: str = "kn"  # also of the scales. 4-bit codes with scales are packed along the first
    batch: int = 1
    c_dtype: str | None = None
    out_dtype: str = "float32"
    portable: bool = False  # whether `kernels` gives the portable ones in place of Hopper's

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def is_packed(self):
        return self.block is not None and self.code in FOUR_BIT_TYPES

    @property
    def x_role(self):
        return "a" if self.side == "b" else "b"

    @property
    def scale_counts(self):
        """Along K, then N."""
        pairs = zip((self.k, self.n), self.block, strict=True)
        return tuple(-(-length // size) if size else 1 for length, size in pairs)

    @property
    def axes(self):
        """Of each buffer that is present, after its batch axis."""
        result = "mn" if self.side == "b" else "nm"
        axes = {self.x_role: self.x_axes, self.side: self.codes_axes, "d": result}
        axes |= {"c": result} if self.c_dtype else {}
        axes |= {"scale": self.codes_axes} if self.block else {}
        return axes | ({"zero": self.codes_axes} if self.zero else {})

    def shape(self, role):
        sizes = {"m": self.m, "k": self.k, "n": self.n}
        if role in ("scale", "zero"):
            sizes["k"], sizes["n"] = self.scale_counts
        rows, columns = (sizes[axis] for axis in self.axes[role])
        if role == self.side and self.is_packed:
            rows = -(-rows // 16) * 8
        return self.batch, rows, columns

    def dtype_of(self, role):
        return {
            self.x_role: self.wide,
            self.side: "uint8" if self.is_packed else self.code,
            "scale": self.scale or self.wide,
            "zero": self.zero,
            "c": self.c_dtype,
            "d": self.out_dtype,
        }[role]

    def operands(self, addresses=None, twins=None):
        """The buffers and their encoding, as keywords of `plan` and `launch_for_test`."""
        labels = f"b{self.axes['d']}k"
        keywords = {
            role: native().Operand(
                self.dtype_of(role),
                self.shape(role),
                [labels.index(axis) for axis in f"b{axes}"],
                (addresses or {}).get(role, 0),
                (twins or {}).get(role, ()),
            )
            for role, axes in self.axes.items()
        }
        if self.block:
            blocks = dict(zip("kn", self.block, strict=True))
            keywords["blocks"] = [blocks.get(axis) or 1 for axis in labels]
        if self.is_packed:
            keywords |= {"packed_label": labels.index(self.codes_axes[0]), "packed_type": self.code}
        return keywords

    def plan(self, addresses=None, device=None, **request):
        """For the named card, else this machine's GPU, else an H100."""
        return native().plan(**self.operands(addresses), device=planning_device(device), **request)

    def kernels(self, addresses=None, multicast=True):
        """The smallest and the largest tile of each kind that takes it, with no needless remedy.

        Only a kernel without `multicast` can add slices of K in its cluster. The portable ones are
        few, so it gives them all.
        """
        candidates = mixed_kernels(self.wide, self.portable)
        able = [x for x in candidates if self.plan(addresses, kernel=x.name).kernel]
        able = [x for x in able if multicast or x.cluster == (1, 1)]
        assert able, f"no mixed kernel takes {self}"
        if self.portable:
            return [kernel.name for kernel in able]
        kinds = {kind(kernel.name) for kernel in able}
        return [
            name
            for name in smallest_and_largest(able)
            if kind(name)[-1] not in REMEDIES or kind(name)[:-1] not in kinds
        ]

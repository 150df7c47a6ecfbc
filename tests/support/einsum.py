"""A product in einsum's notation, in the form that the extension's planner takes."""

import dataclasses

import numpy as np

from jaxgemm._base.devices import planning_device
from jaxgemm._base.extension import native


@dataclasses.dataclass(frozen=True)
class Einsum:
    spec: str  # such as "mk,kn->mn"
    sizes: dict  # by letter
    dtype: str = "bfloat16"
    out_dtype: str = "bfloat16"
    c_dtype: str | None = None  # c has the result's shape
    precision: str = "full"
    b_dtype: str | None = None  # if it is not that of a
    a_scale: str | None = None  # its letters, as they lie in memory; "" for one value
    b_scale: str | None = None
    scale_dtype: str = "float32"
    blocks: dict = dataclasses.field(default_factory=dict)  # by letter: how many share a scale

    @classmethod
    def matrices(cls, m, k, n, layout="kn", batch=1, **dtypes):
        """`layout` has the unit-stride axes of a, of b and, unless that is N, of the result."""
        a, b = "mk" if layout[0] == "k" else "km", "nk" if layout[1] == "k" else "kn"
        d = "nm" if layout[2:] == "m" else "mn"
        return cls(f"b{a},b{b}->b{d}", {"b": batch, "m": m, "k": k, "n": n}, **dtypes)

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def scales(self):
        """The letters of each one that is present."""
        both = {"a_scale": self.a_scale, "b_scale": self.b_scale}
        return {role: letters for role, letters in both.items() if letters is not None}

    @property
    def letters(self):
        """Of each buffer that is present."""
        a, b, d = self.spec.replace("->", ",").split(",")
        return {"a": a, "b": b, **({"c": d} if self.c_dtype else {}), **self.scales, "d": d}

    def shape(self, role):
        blocks = self.blocks if role in self.scales else {}
        return tuple(-(-self.sizes[x] // blocks.get(x, 1)) for x in self.letters[role])

    def dtype_of(self, role):
        others = {"b": self.b_dtype or self.dtype, "c": self.c_dtype, "d": self.out_dtype}
        return self.scale_dtype if role in self.scales else others.get(role, self.dtype)

    def spread(self, role, scale):
        """That scale of a or b, in a shape that broadcasts against the operand."""
        own, operand = self.letters[role], self.letters[role[0]]
        indices = np.ix_(*(np.arange(self.sizes[x]) // self.blocks.get(x, 1) for x in operand))
        return scale[tuple(indices[operand.index(letter)] for letter in own)]

    def operands(self, addresses=None, twins=None):
        labels = list(dict.fromkeys([*self.letters["d"], *self.sizes]))
        keywords = {
            role: native().Operand(
                self.dtype_of(role),
                self.shape(role),
                [labels.index(letter) for letter in letters],
                (addresses or {}).get(role, 0),
                (twins or {}).get(role, ()),
            )
            for role, letters in self.letters.items()
        }
        if self.blocks:
            keywords["blocks"] = [self.blocks.get(letter, 1) for letter in labels]
        return keywords if self.precision == "full" else keywords | {"precision": self.precision}

    def plan(self, addresses=None, device=None, **request):
        """For the named card, else this machine's GPU, else an H100."""
        return native().plan(**self.operands(addresses), device=planning_device(device), **request)

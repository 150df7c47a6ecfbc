"""A product in einsum's notation, in the form that the extension's planner takes."""

import dataclasses

from jaxgemm._devices import planning_device
from jaxgemm._extension import native


@dataclasses.dataclass(frozen=True)
class Einsum:
    spec: str  # such as "mk,kn->mn"
    sizes: dict  # by letter
    dtype: str = "bfloat16"
    out_dtype: str = "bfloat16"
    c_dtype: str | None = None  # c has the result's shape
    precision: str = "full"

    @classmethod
    def matrices(cls, m, k, n, layout="kn", batch=1, **dtypes):
        """`layout` has the unit-stride axes of a, of b and, unless that is N, of the result."""
        a, b = "mk" if layout[0] == "k" else "km", "nk" if layout[1] == "k" else "kn"
        d = "nm" if layout[2:] == "m" else "mn"
        return cls(f"b{a},b{b}->b{d}", {"b": batch, "m": m, "k": k, "n": n}, **dtypes)

    @property
    def letters(self):
        """Of each buffer that is present."""
        a, b, d = self.spec.replace("->", ",").split(",")
        return {"a": a, "b": b, **({"c": d} if self.c_dtype else {}), "d": d}

    def shape(self, role):
        return tuple(self.sizes[letter] for letter in self.letters[role])

    def dtype_of(self, role):
        return {"c": self.c_dtype, "d": self.out_dtype}.get(role, self.dtype)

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
        return keywords if self.precision == "full" else keywords | {"precision": self.precision}

    def plan(self, addresses=None, device=None, **request):
        """For the named card, else this machine's GPU, else an H100."""
        return native().plan(**self.operands(addresses), device=planning_device(device), **request)

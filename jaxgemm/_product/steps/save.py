"""Writes what the curves are applied to beside the result, for a derivative or the program."""

from collections.abc import Collection
from typing import Any

import numpy as np

from jaxgemm._product.arrays import Result
from jaxgemm._product.steps import Applier, Step


class Save(Step):
    order, name = 70, "saved"

    def attributes(self) -> dict[str, Any]:
        return {"saves": True}

    def results(self, output: Result, branches: int) -> tuple[Result, ...]:
        return (output,) * branches

    def applier(self, roles: Collection[str], dtype: np.dtype, has_tangent: bool) -> Applier:
        """If only a derivative asks for it, the curves say whether the plain one does too."""
        return Applier.CUBLAS if has_tangent else Applier.PASS

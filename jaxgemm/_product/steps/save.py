"""Writes what the curves are applied to beside the result, for a derivative or the program."""

from typing import Any

from jaxgemm._product.arrays import Result
from jaxgemm._product.steps import Step


class Save(Step):
    order, name = 70, "saved"

    def attributes(self) -> dict[str, Any]:
        return {"saves": True}

    def results(self, output: Result, branches: int) -> tuple[Result, ...]:
        return (output,) * branches

"""Rewrites a checkpoint under `jax_remat3` by the rule for the usual one."""

from typing import Any

from jaxgemm._accelerate.calls import nested
from jaxgemm._accelerate.graph import Step
from jaxgemm._accelerate.traced import Rewriter
from jaxgemm._base import compat
from jaxgemm._explain.bodies import REMAT3


class _AsRemat2(Step):
    @property
    def params(self) -> dict[str, Any]:
        return {"prevent_cse": True} | compat.hijax_parameters(self.eqn.params)  # jax 0.10 has none

    def bind(self, *values: Any, **changes: Any) -> list[Any]:
        changes["jaxpr"] = compat.closed_form(changes["jaxpr"])
        return compat.call_hijax_anew(self.eqn, *values, **changes)


def _remat3(rewriter: Rewriter, step: Step, inputs: list[Any]) -> list[Any]:
    return nested.RULES["remat2"](rewriter, _AsRemat2(step.eqn, step.inputs, step.outputs), inputs)


RULES = {REMAT3: _remat3}

"""The check behind `strict=True`."""

from jax.extend.core import Jaxpr

from jaxgemm._accelerate.convolutions import NOT_FASTER
from jaxgemm._conv.autodiff import FILTER_GRADIENT
from jaxgemm._explain import explain_jaxpr
from jaxgemm._explanation import XLA
from jaxgemm._ragged.routing import EMPTY

# Reasons for XLA that call for no change to the function.
ON_PURPOSE = (EMPTY, FILTER_GRADIENT.reason, NOT_FASTER)


def check(jaxpr: Jaxpr) -> None:
    """Judges as for a GPU, so that it gives the same answer in tests without one."""
    explanation = explain_jaxpr(jaxpr, "cuda", None)
    faults = [
        f"{x.product} at {x.place} is left to XLA: {x.reason}"
        for x in explanation
        if x.kernel == XLA and not x.reason.startswith(ON_PURPOSE)
    ]
    faults += [
        f"{x.array} at {x.place} is dequantized: {x.reason}" for x in explanation.dequantizations
    ]
    if faults:
        listed = "".join(f"\n  {fault}" for fault in dict.fromkeys(faults))
        raise ValueError(
            f"accelerate(strict=True) found work that no kernel does:{listed}\n"
            "Change these, or pass strict=False to let XLA run them."
        )

"""The check behind `strict=True`."""

from jax.extend.core import Jaxpr

from jaxgemm._explain.report import XLA
from jaxgemm._explain.walk import explain_jaxpr


def check(jaxpr: Jaxpr) -> None:
    """Judges as for a GPU, so that it gives the same answer in tests without one."""
    explanation = explain_jaxpr(jaxpr, "cuda", None)
    faults = [
        f"{x.product} at {x.place} is left to XLA: {x.reason}"
        for x in explanation
        if x.kernel == XLA and not x.on_purpose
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

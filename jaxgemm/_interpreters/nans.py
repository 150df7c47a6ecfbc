"""`checkify` looks for NaNs in the results of the primitives in its table. The kernels run."""

from types import ModuleType

from jaxgemm._base import compat
from jaxgemm._kinds.conv.reference import fallback_p
from jaxgemm._primitives.primitive import product_p
from jaxgemm._primitives.siblings import siblings_p
from jaxgemm._product.steps.residual import times_beta_p
from jaxgemm._quant.fp8_rounding import round_to_fp8_p

ARITHMETIC = (product_p, siblings_p, fallback_p, times_beta_p, round_to_fp8_p)


def register(_: ModuleType) -> None:
    for primitive in ARITHMETIC:
        compat.check_for_nans(primitive)

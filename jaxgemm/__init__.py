"""Fast matrix multiplication for JAX on NVIDIA GPUs."""

from jaxgemm import _interpreters  # noqa: F401
from jaxgemm._accelerate.api import accelerate
from jaxgemm._base.options import options
from jaxgemm._checkpoint.load import load_quantized
from jaxgemm._compare.api import compare
from jaxgemm._compare.report import Comparison
from jaxgemm._explain.report import Explanation
from jaxgemm._explain.walk import explain
from jaxgemm._model.api import quantize_model
from jaxgemm._ops.conv import conv_dgrad, conv_general_dilated
from jaxgemm._ops.dot_general import dot_general
from jaxgemm._ops.gemm import gated_gemm, gemm
from jaxgemm._ops.moe import moe
from jaxgemm._ops.ragged import ragged_dot, ragged_dot_general
from jaxgemm._quant.array import QuantizedArray
from jaxgemm._quant.quantization import quantize

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "Explanation",
    "QuantizedArray",
    "__version__",
    "accelerate",
    "compare",
    "conv_dgrad",
    "conv_general_dilated",
    "dot_general",
    "explain",
    "gated_gemm",
    "gemm",
    "load_quantized",
    "moe",
    "options",
    "quantize",
    "quantize_model",
    "ragged_dot",
    "ragged_dot_general",
]

"""The values of `--operation`. A space's fields are the flags that it is built from."""

from jaxgemm._profiler.problems.conv_space import ConvSpace
from jaxgemm._profiler.problems.grouped_space import GroupedSpace
from jaxgemm._profiler.problems.spaces import ProblemSpace

OPERATIONS: dict[str, type[ProblemSpace]] = {
    "Gemm": ProblemSpace,
    "GroupedGemm": GroupedSpace,
    "Conv2d": ConvSpace,
}

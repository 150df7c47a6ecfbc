"""The values of `--operation`. A space's fields are the flags that it is built from."""

from jaxgemm._profiler.conv_space import ConvSpace
from jaxgemm._profiler.grouped_space import GroupedSpace
from jaxgemm._profiler.problem_space import ProblemSpace

OPERATIONS: dict[str, type[ProblemSpace]] = {
    "Gemm": ProblemSpace,
    "GroupedGemm": GroupedSpace,
    "Conv2d": ConvSpace,
}

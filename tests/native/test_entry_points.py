"""The build's units and the families' tables of names must agree."""

from collections import defaultdict

TABLES = ("kernels", "grouped_kernels", "conv_kernels")


def test_each_name_has_compiled_code_that_is_of_its_kind(native):
    kinds = defaultdict(set)
    for kernel in (kernel for table in TABLES for kernel in getattr(native, table)()):
        if kernel.name != native.REFERENCE_KERNEL and "_direct_" not in kernel.name:
            assert kernel.code, kernel.name
            layout = "" if "_swapped_" in kernel.name else kernel.layout  # which is set at launch
            kinds[kernel.code].add((kernel.family, kernel.dtype, layout, kernel.instance))
    assert all(len(shared) == 1 for shared in kinds.values())

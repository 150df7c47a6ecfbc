"""The dense portable kernels, as tests take them: by compiled instance, and by family."""

import re

from support.groups import Group, dense_kernels, each


def _groups(glob_of):
    kernels = [kernel for kernel in dense_kernels() if any(kernel.load_bytes)]
    return list(dict.fromkeys(Group(glob_of(x.name), x.dtype, x.precision) for x in kernels))


# An instance has a name for each pair of load widths, and a family has several tiles.
INSTANCES = _groups(lambda name: re.sub(r"(_a\d+b\d+)?_align\d+$", "_a*", name))
FAMILIES = _groups(lambda name: "_".join([*name.split("_")[:3], "*"]))


each_instance = each("instance", INSTANCES)
each_family = each("family", FAMILIES)

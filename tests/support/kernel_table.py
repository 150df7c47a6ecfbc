"""Picks kernels and code paths from the extension's table, so that tests pin no tile size."""

import collections
import fnmatch
import itertools
import zlib

from jaxgemm._base.devices import planning_device
from jaxgemm._base.extension import native

LAYOUTS = ["kn", "kk", "mn", "mk"]
SCHEDULES = ["cooperative", "pingpong", "solo", "direct"]
MIXED_FAMILIES = ["narrow", "packed", "bytes", "postscaled"]
REMEDIES = ["padded", "realigned"]
TENSOR_CORES = "sm90_*mma_*"  # Hopper's own kernels


def on_tensor_cores(name):
    return fnmatch.fnmatchcase(name, TENSOR_CORES)


def is_portable(name):
    """Whether it is a threadblock kernel, which every GPU from its own generation on can run."""
    return not on_tensor_cores(name) and name != native().REFERENCE_KERNEL


def kind(name):
    """A kernel's schedule or mixed family, then its remedy for misalignment if it has one."""
    words = [*SCHEDULES, "swapped", "across", *MIXED_FAMILIES, *REMEDIES]
    return tuple(word for word in name.split("_") if word in words)


def tensor_core_kernels(dtype, layout, alignment=""):
    """Hopper's dense ones for such operands. `alignment` ends their names: "align8" or "align1"."""
    kernels = [
        kernel
        for kernel in native().kernels()
        if kernel.dtype == dtype and kernel.layout in (layout, "") and not kernel.narrow
        if kernel.name.endswith(alignment) and on_tensor_cores(kernel.name)
    ]
    assert kernels, f"no kernel for {dtype} {layout} {alignment}"
    return kernels


def mixed_kernels(dtype, portable=False):
    """Hopper's own, or the portable ones."""
    return [
        kernel
        for kernel in native().kernels()
        if kernel.narrow and kernel.dtype == dtype and is_portable(kernel.name) == portable
    ]


def is_mixed(name):
    return bool({*kind(name)} & {*MIXED_FAMILIES})


def is_postscaled(name):
    return "postscaled" in kind(name)


def representatives(dtype, layout, alignment=""):
    return smallest_and_largest(tensor_core_kernels(dtype, layout, alignment))


def smallest_and_largest(kernels):
    """Of each kind, the names of the smallest and of the largest tile and cluster."""
    by_kind = collections.defaultdict(list)
    for kernel in kernels:
        by_kind[kind(kernel.name)].append((kernel.tile, kernel.cluster, kernel.name))
    return sorted({pick(group)[-1] for group in by_kind.values() for pick in (min, max)})


def one_of_each(kernels, key, seed):
    """A name for each value of `key`. The text `seed` decides which."""
    by_key, turn = collections.defaultdict(list), zlib.crc32(seed.encode())
    for kernel in kernels:
        by_key[key(kernel)].append(kernel.name)
    return [names[turn % len(names)] for names in by_key.values()]


def plans_of(problem, **request):
    """A request for each plan among which the planner chooses."""
    plans = native().candidates(problem.plan(**request), planning_device(None))
    return [{**request, "kernel": name} for name in dict.fromkeys(x.name for x in plans)]


def distinct_ways(problem, names, splits, addresses=None, workspaces=(None, 0)):
    """For each `(*kind, reduction)`, the first request of these that the planner answers so."""
    ways = {}
    for name, split_k in itertools.product(names, splits):
        for on_hand in workspaces:
            plan = problem.plan(addresses, kernel=name, split_k=split_k, workspace_bytes=on_hand)
            needed = plan.workspace_bytes
            if plan.kernel:
                request = {"kernel": name, "split_k": split_k, "workspace_bytes": needed}
                ways.setdefault((*kind(name), plan.reduction), request)
            if not needed:  # less workspace would change nothing
                break
    return ways


def both_reductions(problem, name, split_k):
    """A request for each way in which this portable kernel adds slices."""
    ways = {way[-1]: request for way, request in distinct_ways(problem, [name], [split_k]).items()}
    assert set(ways) == {"workspace", "serial"}, f"{name} adds {split_k} slices by {list(ways)}"
    return ways

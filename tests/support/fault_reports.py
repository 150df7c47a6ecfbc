"""Launches many kernels on one problem, and says which are wrong and where."""

import numpy as np

from support.guard_bands import launch_each_guarded, noting


class CheckedValues:
    """A subclass has a `problem`, its input `buffers`, and `fault(kernel, result)`."""

    def launch(self, requests, offsets=None):
        """Yields the kernel's name and its result for each name or request, between guard bands."""
        requests = [{"kernel": x} if isinstance(x, str) else x for x in requests]
        assert requests
        outcomes = launch_each_guarded(self.problem, self.buffers, offsets, requests)
        for request, outcome in zip(requests, outcomes, strict=True):
            assert outcome.kernel == request.get("kernel", outcome.kernel)
            yield outcome.kernel, outcome.results[0]

    def faults(self, names=None, offsets=None):
        """A line for each of these kernels that is wrong. By default one of each kind runs."""
        names, case = names or self.problem.of_each_kind(offsets), f"{self.problem} at {offsets}"
        with noting(case):
            faults = [self.fault(*outcome) for outcome in self.launch(names, offsets)]
        faults = [f"  {fault}" for fault in faults if fault]
        return [f"{len(faults)} of {len(names)} kernels fail {case}:", *faults] if faults else []


def describe_fault(kernel, got, expected, is_wrong):
    """None if nothing is wrong."""
    if not is_wrong.any():
        return None
    first = tuple(np.argwhere(is_wrong)[0].tolist())
    return (
        f"{kernel} has {is_wrong.sum()} wrong, at {_runs_by_axis(is_wrong)}; "
        f"{first} is {got[first]}, not {expected[first]}"
    )


def _runs_by_axis(mask):
    """Such as "[3:7 64:65, 0:48]": the first few runs of indices at which any is set."""
    described = []
    for axis in range(mask.ndim):
        along = np.moveaxis(mask, axis, 0).reshape(mask.shape[axis], -1).any(1)
        runs = np.flatnonzero(np.diff(along, prepend=False, append=False)).reshape(-1, 2)
        described.append(" ".join(f"{a}:{b}" for a, b in runs[:4]) + " ..." * (len(runs) > 4))
    return f"[{', '.join(described)}]"


def assert_no_faults(*reports):
    """One failure tells of every kernel and case, since the next run may be far off."""
    lines = [line for report in reports for line in report]
    if lines:
        raise AssertionError("\n".join(lines))

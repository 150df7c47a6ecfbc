"""The distinct code paths that can run a problem: schedule, remedy and split-K reduction."""

import itertools

from support.kernel_table import kind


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

"""Decides if products gain by sharing the GPU, or by reading from a stack or presplit terms."""

from collections.abc import Sequence

from jaxgemm._base.devices import planning_device
from jaxgemm._base.extension import is_built, native
from jaxgemm._product.product import Product
from jaxgemm._route.call import Call, Stacks, Types, dense_call
from jaxgemm._route.dense import DenseRouter
from jaxgemm._route.estimate import Work, gains, saved_by_merging
from jaxgemm._route.route import route, target_device

_WORTH_SHARING = 0.9  # of the time that the products take one after another
_MOVED_POINTER_COST = 15  # microseconds that XLA takes to record a call into its graph again


def shares_side_by_side(
    products: Sequence[tuple[Product, Types]], platform: str
) -> list[float] | None:
    """Each one's share of the GPU, in proportion to its work; None if sharing gains nothing."""
    if not 1 < len(products) <= (native().MOST_PRODUCTS if is_built() else 0):
        return None
    routers = []
    for product, types in products:
        router = None if product.options.demand_for_kernels() else _router(product, types, platform)
        if router is None or not router.reads_operands_as_they_are():
            return None
        routers.append(router)
    alone = [dense_call(x.product, x.types, x.device) for x in routers]
    branches = [product.branch_count for product, _ in products]
    work = [call.multiply_adds * count for call, count in zip(alone, branches, strict=True)]
    if not all(work) or not all(call.is_fast for call in alone):
        return None
    shares = [own / sum(work) for own in work]
    limit = _WORTH_SHARING * sum(call.time for call in alone)
    shared = map(DenseRouter.direct_call, routers, shares)
    return shares if all(call and call.time <= limit for call in shared) else None


def gain_side_by_side(products: Sequence[tuple[Product, Types]]) -> bool:
    """Whether they gain on the program as it was written, if they share one call."""
    shares = shares_side_by_side(products, "cuda")
    if shares is None:
        return False
    device = planning_device(products[0][0].options.device)
    works = [
        Work.of(*problem, (), dense_call(*problem, device, share))
        for problem, share in zip(products, shares, strict=True)
    ]
    ours, _, plain = map(sum, zip(*(work.estimate(device) for work in works), strict=True))
    return gains(ours, plain - saved_by_merging([work.xla for work in works], device))


def sibling_call(
    product: Product, types: Types, platform: str, share: float, stacks: Stacks
) -> Call | None:
    """The call on that share, from the stacks unless the layers alone get a better kernel.

    None for a product that has the whole GPU and reads no stack, and so runs as any other does.
    """
    router = _router(product, types, platform)
    if router is None or (share == 1 and not stacks.roles):
        return None
    sliced = router.direct_call(share)
    if sliced and stacks.roles and (stacked := router.direct_call(share, stacks)):
        old, new = sliced.plan, stacked.plan
        keeps_bits = (old.kernel, old.split_k) == (new.kernel, new.split_k)
        is_allowed = keeps_bits or not product.options.batch_invariant
        if is_allowed and stacked.time <= sliced.time + _MOVED_POINTER_COST:
            return stacked
    return sliced if share < 1 else None


def presplit_call(product: Product, types: Types, platform: str, role: str) -> Call | None:
    """None unless its route reads that operand's terms."""
    device = target_device(product.options, platform)
    call = route(product, types, device, role).call if device else None
    return call if call and call.presplit else None


def _router(product: Product, types: Types, platform: str) -> DenseRouter | None:
    """None if XLA runs the product in any case."""
    device = target_device(product.options, platform)
    router = DenseRouter(product, types, device) if device else None
    return None if router is None or router.screen() else router

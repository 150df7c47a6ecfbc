"""Routes a dense product."""

import itertools
import math
from collections.abc import Iterator

import jax

from jaxgemm._base import dtypes
from jaxgemm._base.devices import HOPPER
from jaxgemm._product import dequantization
from jaxgemm._product.product import Product
from jaxgemm._route import exactness
from jaxgemm._route.call import NO_STACKS, Call, Stacks, dense_call, planned_sizes
from jaxgemm._route.conversion import conversion_for
from jaxgemm._route.estimate import Work, XlaWork, time_around
from jaxgemm._route.reasons import Choice, Lack, Reason, Refusal
from jaxgemm._route.rewrites import (
    Dequantize,
    GateHalves,
    KeepExact,
    Transpose,
    keeps_k_whole,
    rearrangements,
)
from jaxgemm._route.route import Route, Router

_MOST_REFERENCE_WORK = 2**22  # multiply-adds; XLA takes a larger product that no other kernel can
_ALIGNED_BITS = 128
_WORTH_MOVING, _LEAST_SAVING = 0.85, 3  # of the time with fewer arrays moved, and in microseconds
_MOST_ARRANGEMENTS = 24  # that are planned

Arrangement = tuple[tuple[Transpose, ...], Call]


class DenseRouter(Router[Product], kind=Product):
    def obstacle(self) -> Reason | None:
        if cause := self.why_unsupported():
            return cause
        if self.device.compute_capability == HOPPER or self._is_demanded or self._is_mixed():
            return None
        return Choice.NOT_HOPPER(self.device.name)

    def takes_types(self) -> bool:
        return self.obstacle() is None

    def in_place(self) -> Route:
        return Route(call=dense_call(self.product, self.types, self.device))

    def work(self, found: Route) -> Work | None:
        assert found.call is not None
        if not self.product.is_static(self.types):
            return None
        return Work.of(self.product, self.types, found.rewrites, found.call)

    def best(self) -> Route:
        """The fastest route, unless XLA is more exact than that."""
        product, types = self.product, self.types
        if product.halves:
            return self._with_halves()
        cause = exactness.why_xla_is_more_exact(product, types)
        if cause is None:
            found = super().best()
            slices = found.call.plan.split_k if found.call else 1
            cause = exactness.why_xla_is_more_exact(product, types, slices) or found.cause
            if cause is None:
                return found
        is_plain_dot = product.as_called and not product.steps  # so XLA treats it as the plain one
        is_exact = not is_plain_dot and exactness.must_be_exact(product, types)
        return Route((KeepExact(product, types),) if is_exact else (), cause=cause)

    def choose(self) -> Route:
        if why := self.why_no_kernel_reads_codes():
            return self.after(Dequantize(self.product, self.types, why))
        arrangements = self._arrangements()
        least_moved = next(arrangements, None)
        if least_moved is None:
            return self.after(Dequantize(self.product, self.types, Lack.K_IN_ONE_PIECE()))
        call = least_moved[1]
        if self._wastes_its_tiles(call) and not self._is_demanded:
            return Route(cause=Choice.EMPTY_TILES())
        fast = (x for x in itertools.chain([least_moved], arrangements) if x[1].is_fast)
        if found := next(fast, None):
            return Route(*self._quickest(found, fast))
        if not call.plan.kernel:
            raise Refusal(call.plan.reason)
        return self._beating_the_reference(call) or self._on_the_reference(*least_moved)

    def reads_operands_as_they_are(self) -> bool:
        """Whether the planner may be asked with no rewrite."""
        product, types = self.product, self.types
        if conversion_for(product, types) or self.why_no_kernel_reads_codes():
            return False
        if product.halves and not self._are_apart(product.halves.label):
            return False
        return not self._fixes_the_order or keeps_k_whole(product, {}, product.sizes(types))

    def direct_call(self, share: float, stacks: Stacks = NO_STACKS) -> Call | None:
        """A fast one that needs no rewrite, if there is one. On a share it has no workspace."""
        if not self.reads_operands_as_they_are():
            return None
        product, types = self.product, self.types
        call = dense_call(product, types, self.device, share, stacks)
        if not call.is_fast or self._wastes_its_tiles(call):
            return None
        return None if exactness.why_xla_is_more_exact(product, types, call.plan.split_k) else call

    @property
    def _is_demanded(self) -> bool:
        return self.product.options.prefers_kernels

    @property
    def _fixes_the_order(self) -> bool:
        """Whether batch invariance limits the order of summation. Integers have one sum in any."""
        is_exact = all(dtypes.is_integer(self.types[role].dtype) for role in ("a", "b"))
        return self.product.options.batch_invariant and not is_exact

    def _are_apart(self, label: int) -> bool:
        """Whether the halves of `b` share no block, and are aligned alike, so need no copy."""
        product, sizes = self.product, planned_sizes(self.product, self.types)
        inner = product.buffer_shape("b", sizes)[product.axes["b"].index(label) :]
        bits = math.prod(inner) // 2 * jax.dtypes.itemsize_bits(self.types["b"].dtype)
        return bits % _ALIGNED_BITS == 0 and product.linear().can_split(label, sizes[label], 2)

    def _is_mixed(self) -> bool:
        """Whether codes meet a 16-bit operand, or do once one of a pair is dequantized."""
        role = dequantization.narrow_role(self.product, self.types)
        if role is None:
            return False
        return dequantization.decoded_type(self.product, self.types, role) in dtypes.KERNEL_INPUTS

    def _wastes_its_tiles(self, call: Call) -> bool:
        """Inner and elementwise products, of the types that have no direct kernel."""
        is_16_bit = any(self.types[role].dtype in dtypes.KERNEL_INPUTS for role in ("a", "b"))
        return call.plan.m == call.plan.n == 1 and not is_16_bit

    def _arrangements(self) -> Iterator[Arrangement]:
        """The planner's answer for each arrangement of the arrays, those that move least first."""
        product, types = self.product, self.types
        sizes = planned_sizes(product, types)
        must_move = self._fixes_the_order and not keeps_k_whole(product, {}, sizes)
        if not must_move:
            yield (), dense_call(product, types, self.device)
        for orders in rearrangements(product, sizes):
            if not self._fixes_the_order or keeps_k_whole(product, orders, sizes):
                transpose = Transpose(product, types, orders, joins_k=must_move)
                yield (transpose,), dense_call(*transpose.left(), self.device)

    def _with_halves(self) -> Route:
        """No array moves for the gate's sake. Where one had better move, XLA gates."""
        call = self.direct_call(share=1)
        if call and self.product.options.demand_for_kernels():
            return Route(call=call)
        whole = self.after(GateHalves(self.product, self.types))
        if call is None:
            return whole
        if whole.call and whole.call.is_fast:
            time = whole.call.time + time_around(whole.rewrites, self.device)
            if time < _WORTH_MOVING * call.time - _LEAST_SAVING:
                return whole
        return Route(call=call)

    def _quickest(self, first: Arrangement, others: Iterator[Arrangement]) -> Arrangement:
        """A short minor axis leaves tiles nearly empty, which can cost more than transposing."""
        product, device = self.product, self.device
        if product.options.demand_for_kernels() or not product.is_static(self.types):
            return first
        best, limit = first, _WORTH_MOVING * (first[1].time + time_around(first[0], device))
        limit -= _LEAST_SAVING
        if limit < XlaWork.of(product, self.types).least_time(device):
            return first
        for rewrites, call in itertools.islice(others, _MOST_ARRANGEMENTS):
            if (time := call.time + time_around(rewrites, device)) < limit:
                best, limit = (rewrites, call), _WORTH_MOVING * time
        return best

    def _beating_the_reference(self, reference: Call) -> Route | None:
        """The route with an operand dequantized, or by XLA, if that beats the reference kernel."""
        product, types, why = self.product, self.types, Lack.PLAN(reference.plan.reason)
        if dequantization.narrow_role(product, types) is None or reference.multiply_adds == 0:
            return None
        if product.is_scaled_pair and product.options.batch_invariant:
            return None  # the same row may reach an 8-bit kernel elsewhere, which does not round it
        dequantize = Dequantize(product, types, why)
        if cause := DenseRouter(*dequantize.left(), self.device).screen():
            return Route(cause=Lack.PLAN_EITHER_WAY(why, cause))
        found = self.after(dequantize)
        is_better = found.call.is_fast if found.call else found.cause and found.cause.is_choice
        return found if is_better else None

    def _on_the_reference(self, rewrites: tuple[Transpose, ...], call: Call) -> Route:
        # It sums in another order than the tensor cores, which the same rows may reach elsewhere.
        has_sums = call.plan.k > 1 and call.multiply_adds > 0
        if has_sums and self._fixes_the_order and not self.product.options.kernel:
            raise Refusal(
                "options(batch_invariant=True) cannot be kept for this product, as "
                f"{call.plan.reason}",
                "Broadcast the operands, c and bias to the same leading axes, so that those merge.",
            )
        if call.multiply_adds > _MOST_REFERENCE_WORK and not self._is_demanded:
            return Route(cause=Lack.FAST_PLAN(call.plan.reason))
        return Route(rewrites, call)

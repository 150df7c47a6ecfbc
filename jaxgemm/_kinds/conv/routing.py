"""Routes a convolution. It has no rewrites."""

from collections.abc import Iterator

from jaxgemm._base import dtypes
from jaxgemm._base.devices import HOPPER
from jaxgemm._base.extension import native
from jaxgemm._base.meshes import shard_count
from jaxgemm._base.precision import FULL, kernel_precision
from jaxgemm._kinds.conv.product import C, Convolution, H, N, O, P, Q, R, S, W
from jaxgemm._primitives.sharding.placement import splits_of
from jaxgemm._route.call import conv_call
from jaxgemm._route.reasons import Choice, Lack, Reason, one_of
from jaxgemm._route.route import Route, Router


class ConvRouter(Router[Convolution], kind=Convolution):
    lacks_split_k = Lack.CONV_SPLIT_K

    def obstacle(self) -> Reason | None:
        if self.product.is_empty(self.types):
            return Choice.NO_TERMS()
        cause = self._why_not_types() or self._why_not_sizes() or self._why_not_shards()
        if cause is None and self.device.compute_capability != HOPPER:
            return Lack.CONV_CARD(self.device.name)
        return cause

    def in_place(self) -> Route:
        return Route(call=conv_call(self.product, self.types, self.device))

    def choose(self) -> Route:
        found = self.in_place()
        return Route(cause=why) if (why := self.why_no_kernel(found)) else found

    def _why_not_types(self) -> Reason | None:
        product, dtype = self.product, self.types["a"].dtype
        if dtype not in dtypes.KERNEL_INPUTS:
            return Lack.CONV_TYPE(dtype)
        if product.dtype not in dtypes.KERNEL_RESULTS:
            return Lack.RESULT(product.dtype, one_of(dtypes.KERNEL_RESULTS))
        if kernel_precision(product.precision, dtype, dtype) != FULL:
            return Lack.CONV_PRECISION(product.precision, dtype)
        return None

    def _why_not_sizes(self) -> Reason | None:
        if not self.product.is_static(self.types):
            return Lack.CONV_SYMBOLIC()
        for name, value, limit in self._limited_sizes():
            if value > limit:
                return Lack.CONV_SIZE(name, value, limit)
        return None

    def _limited_sizes(self) -> Iterator[tuple[str, int, int]]:
        sizes, most = self.product.sizes(self.types), native().MOST_CONV_EXTENT
        for axis, size, taps in self.product.along_axes(self.types):
            step = max(axis.stride, axis.input_dilation, axis.tap_dilation)
            yield "a stride or dilation", step, native().MOST_CONV_STEP
            yield "the input's size times its dilation", size * axis.input_dilation, most
            yield "the filter's size times its dilation", taps * axis.tap_dilation, most
            yield "the result's size times the stride", axis.length * axis.stride, most
            yield "the padding", abs(axis.padding), most
        yield "the number of the result's pixels", sizes[N] * sizes[P] * sizes[Q], most
        yield "the number of terms in each sum", sizes[R] * sizes[S] * sizes[C], most
        yield "the number of the result's channels", sizes[O], most

    def _why_not_shards(self) -> Reason | None:
        if (sharding := self.types["a"].sharding) is not None:
            splits = splits_of(sharding.spec, self.product.axes["a"])
            if shard_count(sharding.mesh, splits[H] + splits[W]) > 1:
                return Lack.CONV_SPLIT_IMAGES()
        return None

"""The public function."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

from jaxgemm._accelerate.rewriter import Rewriter
from jaxgemm._accelerate.state import call_keeping_state
from jaxgemm._accelerate.where import Asker, Where
from jaxgemm._base.options import current_options
from jaxgemm._base.tracing import as_flag
from jaxgemm._explain.report import Site
from jaxgemm._explain.scopes import is_explaining
from jaxgemm._ops.trees import as_pytree, is_quantized

P = ParamSpec("P")
R = TypeVar("R")

# While `quantize_model` traces, which needs the weights' uses as the model has them.
as_written = jax.make_user_context(False)


def accelerate(
    fn: Callable[P, R], *, strict: bool = False, where: Callable[[Site], bool | None] | None = None
) -> Callable[P, R]:
    """`fn`, with those of its matrix products that gain by it on jaxgemm's kernels.

    Each call traces `fn` and looks at every `dot_general` in it, which covers `@`, `einsum` and the
    layers built on them, and at every `ragged_dot` and convolution. It takes a product, with the
    transposes, casts, scales, additions and activations around it, if that is predicted to be
    faster. It leaves the others as they were written. Put `jax.jit` outside; `jax.grad` may go on
    either side.

    Args:
      fn: a traceable function or callable pytree. Leaves that are not arrays stay static. A
        `QuantizedArray` leaf reaches `fn` as an array, and stays packed where it can. What `fn`
        changes in the pytrees among its arguments is written back.
      strict: raise a ValueError if a `QuantizedArray` is dequantized, or a product that would gain
        has no kernel. What XLA runs on purpose passes, such as an outer, inner or tiny product.
        Without a GPU, the answer is that for an H100.
      where: called with each product, which has `.shapes`, `.dtypes`, `.flops`, `.place`, `.scope`
        and `.inside` as in `explain`. It returns True to take it whatever its size, False to leave
        it, or None for the default.

    Returns:
      A function with the arguments and results of `fn`. If `fn` is a pytree, so is this.
    """
    if not callable(fn):
        raise TypeError(
            f"fn must be a function or a callable module, got {type(fn).__name__}. Pass it "
            "uncalled: accelerate(fn)(*args)."
        )
    strict, rule = as_flag("strict", strict), None if where is None else Where(where)

    def call(fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        given = fn, args, kwargs
        if as_written.value and not any(map(is_quantized, jax.tree.leaves(given, is_quantized))):
            return fn(*args, **kwargs)
        asker = Asker.here(rule) if rule else None
        rewriter = Rewriter(current_options(), strict, asker, marks=is_explaining.value)
        return call_keeping_state(rewriter.call, fn, args, kwargs)

    tree = as_pytree(fn)
    if jax.tree_util.all_leaves([tree]):

        @functools.wraps(fn, updated=())
        def accelerated(*args: P.args, **kwargs: P.kwargs) -> R:
            return call(fn, *args, **kwargs)

        return accelerated
    # A pytree, so that a transformation outside can take a module's weights as arguments.
    return functools.update_wrapper(jax.tree_util.Partial(call, tree), fn, updated=())

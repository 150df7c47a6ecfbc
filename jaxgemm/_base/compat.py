"""The only place that uses private JAX names."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax._src.core import Trace as Trace
from jax._src.core import trace_ctx
from jax._src.interpreters.batching import BatchTracer
from jax._src.interpreters.partial_eval import DynamicJaxprTrace
from jax._src.interpreters.partial_eval import convert_constvars_jaxpr as convert_constvars_jaxpr
from jax._src.sharding_impls import UNSPECIFIED as UNSPECIFIED  # a jit's sharding, if none is given

# Modules with tables of rules. The functions at the end take them, once they have been imported.
CHECKIFY = "jax._src.checkify"
PALLAS_COSTS = "jax._src.pallas.cost_estimate"
PALLAS_TRITON = "jax._src.pallas.triton.lowering"  # gone in jax 0.12
PALLAS_TPU = "jax._src.pallas.mosaic.lowering"


def current_trace() -> Any:
    return trace_ctx.trace


def trace_of(tracer: Any) -> Any:
    return tracer._trace


def equations_so_far(trace: Any) -> list[Any]:
    """Of a jaxpr that is still being traced."""
    return trace.frame.get_eqns()


def revive(tracer: Any) -> None:
    """Lets a tracer of a finished `vmap` be used, as the rules that it has mapped may do."""
    if isinstance(tracer, BatchTracer):
        tracer._trace._invalidated = False


def detach(tracer: Any) -> None:
    """From its finished trace. jax 0.12 refuses a `fwd` rule that holds one of that trace's own."""
    tracer._trace = copy.copy(tracer._trace)


def wrap_rules_from_now_on(wrap: Callable[[Any], Any], on_call: Callable[[Any], None]) -> None:
    """If a jaxpr is being traced, it passes each `jvp` and `fwd` rule that it meets to `wrap`.

    It passes the parameters of every other equation to `on_call`, since they may hold more rules.
    """
    if type(trace := current_trace()) is DynamicJaxprTrace:
        trace.__class__ = _wrapping_trace(wrap, on_call)


@functools.cache
def _wrapping_trace(wrap: Callable[[Any], Any], on_call: Callable[[Any], None]) -> type:
    def wrapped(primitive: Any, function: Any, rule: Any, *rest: Any) -> tuple[Any, ...]:
        return primitive, function, wrap(rule), *rest

    class JaxprTrace(DynamicJaxprTrace):
        __slots__ = ()

        def process_primitive(self, primitive: Any, tracers: Any, params: Any) -> Any:
            on_call(params)
            return super().process_primitive(primitive, tracers, params)

        def process_custom_jvp_call(self, *args: Any, **params: Any) -> Any:
            return super().process_custom_jvp_call(*wrapped(*args), **params)

        def process_custom_vjp_call(self, *args: Any, **params: Any) -> Any:
            return super().process_custom_vjp_call(*wrapped(*args), **params)

    return JaxprTrace


def scan_counts(params: Mapping[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in params:  # jax 0.10
        return params["num_consts"], params["num_carry"]
    consts, carry, _ = params["ft_in"].unpack()
    return len(consts), len(carry)


def expansion(eqn: Any) -> Callable[..., Any] | None:
    """What a hijax call stands for, such as a checkpoint under `jax_remat3`."""
    return eqn.primitive.to_lojax if "_prim" in eqn.params else None


def hijax_name(eqn: Any) -> str | None:
    return type(eqn.params["_prim"]).__name__ if "_prim" in eqn.params else None


def lowered_function(primitive: Any) -> Callable[..., Any] | None:
    """The function that `mlir.lower_fun` made a primitive's lowering of, for CUDA."""
    from jax._src.interpreters import mlir

    on_cuda = mlir._platform_specific_lowerings.get("cuda", {})
    rule = getattr(on_cuda.get(primitive) or mlir._lowerings.get(primitive), "rule", None)
    if not getattr(rule, "__qualname__", "").startswith("lower_fun."):
        return None
    return inspect.getclosurevars(rule).nonlocals["fun"]  # type: ignore[arg-type]


def frames_of(traceback: Any) -> Iterator[tuple[str, int, int, str]]:
    """The file, line, column and function of each, innermost first."""
    for code, offset in zip(*traceback.raw_frames(), strict=True) if traceback else ():
        line, column, _, _ = traceback.code_addr2location(code, offset)
        yield code.co_filename, line, column, code.co_qualname


def tile_of_each_device(sharding: Any, rank: int, devices: int) -> np.ndarray:
    """`[devices, rank]`: along each axis of an array, the index of the tile that a device holds."""
    tiles = np.zeros((devices, rank), np.int64)
    hlo = None if sharding is None else sharding._to_xla_hlo_sharding(rank)
    if hlo is not None and hlo.is_tiled():
        grid = hlo.tile_assignment_dimensions()
        tiles[hlo.tile_assignment_devices()] = np.indices(grid).reshape(len(grid), -1)[:rank].T
    return tiles


def check_for_nans(checkify: Any, primitive: Any) -> None:
    checkify.error_checks[primitive] = functools.partial(checkify.nan_error_check, primitive)


def estimate_in_pallas(costs: Any, primitive: Any, definition: Callable[..., Any]) -> None:
    estimate = costs.cost_estimate_jaxpr

    def rule(ctx: Any, **params: Any) -> Any:
        return estimate(jax.make_jaxpr(functools.partial(definition, **params))(*ctx.avals_in))

    costs.register_cost_rule(primitive, rule)


def lower_in_triton(lowering: Any, primitive: Any, definition: Callable[..., Any]) -> None:
    rule = lowering.lower_fun(definition, multiple_results=primitive.multiple_results)
    lowering.register_lowering(primitive)(rule)


def lower_in_mosaic(lowering: Any, primitive: Any, definition: Callable[..., Any]) -> None:
    lowering.register_lowering_rule(primitive)(lowering.lower_fun(definition))

"""The only place with private JAX names, or tests of JAX's version, parameters or private state.

A private name is looked up when a feature first needs it, so one that moves costs only that one.
"""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxprs_in_params
from jax.interpreters import mlir

NEWEST_KNOWN = "0.12.2"


class JaxHasChanged(RuntimeError):
    """A feature needs something of JAX's that the installed version does not have."""


@contextlib.contextmanager
def needed_by(feature: str) -> Iterator[None]:
    """Around lookups alone: within it, a fault of the user's code would be blamed on JAX."""
    try:
        yield
    except (AttributeError, ImportError, KeyError) as error:
        missing = f"no parameter {error}" if isinstance(error, KeyError) else error
        raise JaxHasChanged(
            f"{feature} needs a private name that jax {jax.__version__} does not have: {missing}. "
            f"Upgrade jaxgemm, or install jax<={NEWEST_KNOWN}. Its other features still work."
        ) from error


# What differs between the versions that are known

# With an older jax, XLA aborts the process, as it does for `lax.dot_general`.
ALLOWS_UNREDUCED_IN_SHARD_MAP = jax.__version_info__ >= (0, 12, 2)
# Earlier partitioners can give wrong numbers where a spatial axis is split over devices.
SPLITS_IMAGES_RIGHTLY = jax.__version_info__ >= (0, 12, 2)
# Later, XLA holds the program's shardings in one form and a partitioner's in another. Between the
# two it finds no all-to-all for an array that a mesh axis replicates, and gathers it whole.
FINDS_EVERY_ALL_TO_ALL = jax.__version_info__ < (0, 11)
INLINE_WHILE_TRACING: Any = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True
INLINE_LAST: Any = jax.Inline.XLA_LATE if hasattr(jax, "Inline") else False


def closed_form(jaxpr: Any) -> Any:
    """In jax 0.10, some parameters are jaxprs without constants."""
    return jaxpr if hasattr(jaxpr, "consts") else ClosedJaxpr(jaxpr, ())


def in_form_of(parameter: Any, closed: Any) -> Any:
    """The inverse of `closed_form`, for a jaxpr with no constants that replaces a parameter."""
    return closed if hasattr(parameter, "consts") else closed.jaxpr


def dce_rule(rule: Callable[[Sequence[bool], JaxprEqn], Any]) -> Callable[..., Any]:
    """`rule(used, eqn)`, as JAX calls it. jax 0.12 passes the live inputs between the two."""
    return lambda used, *rest: rule(used, rest[-1])


def transposable_checkpoint(fn: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of tangents. The checkpoint of `jax_remat3` has no transpose."""

    def recomputed(*args: Any) -> Any:
        with _without_remat3():
            return jax.checkpoint(fn, prevent_cse=False)(*args)

    return recomputed


@needed_by("An activation's derivative under jax_remat3")
def _without_remat3() -> contextlib.AbstractContextManager[Any]:
    if not getattr(jax.config, "jax_remat3", False):
        return contextlib.nullcontext()
    from jax._src.config import remat3

    return remat3(False)


# Equations

PLAIN_CALLS = ("closed_call", "core_call", "call", "eval_jaxpr")
# The parameter with the rule that `grad` runs as it meets each of these calls.
CUSTOM_RULES = {"custom_jvp_call": "jvp_jaxpr_fun", "custom_vjp_call": "fwd_jaxpr_thunk"}
# Likewise for the rules that run later.
LATE_RULES = {"custom_vmap_call": "rule", "linear_call": "transpose_thunk"}
# Those whose jaxprs `accelerate` rewrites.
KNOWN_CALLS = (
    *(*PLAIN_CALLS, *CUSTOM_RULES, *LATE_RULES),
    *("jit", "remat2", "cond", "while", "scan", "shard_map", "custom_linear_solve"),
)
# Hijax calls: the two that `lax.custom_root` makes since jax 0.11, and a `jax_remat3` checkpoint.
ROOT_CALLS, REMAT3_CALL = ("CustomRoot", "_RootLinearMap"), "RematTraced"


def bind(eqn: JaxprEqn, *values: Any, **changes: Any) -> list[Any]:
    """Its primitive's results, with these changes to its parameters."""
    results = eqn.primitive.bind(*values, **_bind_parameters(eqn, **changes))
    return results if eqn.primitive.multiple_results else [results]


@needed_by("accelerate, or another interpreter of jaxgemm's products,")
def _bind_parameters(eqn: JaxprEqn, **changes: Any) -> dict[str, Any]:
    return eqn.primitive.get_bind_params(eqn.params | changes)


@needed_by("accelerate")
def is_plain_jit(eqn: JaxprEqn) -> bool:
    """Whether nothing about the call has a meaning, so that its body may take its place."""
    if eqn.ctx.xla_metadata or getattr(eqn.ctx, "compute_type", None):  # gone in jax 0.12
        return False
    params = eqn.params
    settings = (*params["donated_invars"], *params["in_layouts"], *params["out_layouts"])
    if any(settings) or params["compiler_options_kvs"] or "XLA" in str(params["inline"]):
        return False
    return all(x is no_sharding() for x in (*params["in_shardings"], *params["out_shardings"]))


@needed_by("explain, or accelerate's where,")
def scope_names(name_stack: Any) -> list[str]:
    """Those of its `jax.named_scope`s, outermost first, without the transformations."""
    from jax._src.source_info_util import Scope

    return [entry.name for entry in name_stack.stack if isinstance(entry, Scope)]


@needed_by("accelerate")
def no_sharding() -> Any:
    """A jit's sharding, if none is given."""
    from jax._src.sharding_impls import UNSPECIFIED

    return UNSPECIFIED


@needed_by("accelerate over a scan")
def scan_counts(params: Mapping[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in params:  # jax 0.10
        return params["num_consts"], params["num_carry"]
    consts, carry, _ = params["ft_in"].unpack()
    return len(consts), len(carry)


@needed_by("accelerate over a scan")
def with_scan_counts(
    params: Mapping[str, Any], consts: int, carry: int, scanned: int, results: int
) -> dict[str, Any]:
    """The changes to a scan's parameters for that many operands of each sort, and results."""
    if "num_consts" in params:  # jax 0.10
        return {"num_consts": consts, "num_carry": carry}
    from jax._src.flattree import nones, pack

    return {
        "ft_in": pack((nones(consts), nones(carry), nones(scanned))),
        "ft_out": pack((nones(carry), nones(results - carry))),
    }


@needed_by("accelerate over a jax.checkpoint or a shard_map")
def with_constants_as_inputs(closed: Any) -> Any:
    from jax._src.interpreters.partial_eval import convert_constvars_jaxpr

    return convert_constvars_jaxpr(closed.jaxpr)


@needed_by("accelerate over a shard_map")
def shard_map_parameters(eqn: JaxprEqn, body: Callable[..., Any], in_specs: Any) -> dict[str, Any]:
    """With which its primitive is bound on another body. That ends in a `shard_map_body`."""
    params = _bind_parameters(eqn)
    names = params["debug_info"].with_unknown_names()
    return params | {"subfuns": (body,), "in_specs": in_specs, "debug_info": names}


@needed_by("accelerate over a shard_map")
def shard_map_body(eqn: JaxprEqn, closed: Any, out_specs: Any) -> Callable[..., Any]:
    """Evaluates a jaxpr, and gives its results with their specs in the form that JAX expects."""
    jaxpr = with_constants_as_inputs(closed)
    (evaluate,) = _bind_parameters(eqn, jaxpr=jaxpr, out_specs=out_specs)["subfuns"]
    return functools.partial(evaluate, *closed.consts)


@needed_by("accelerate over a custom_jvp or a custom_vjp")
def custom_call_parameters(
    eqn: JaxprEqn, body: Callable[..., Any], wrap: Callable[[Any], Callable[..., Any]]
) -> dict[str, Any]:
    """With which its primitive is bound on another body, and on `wrap` of each of its rules."""
    params = _bind_parameters(eqn)
    old = params["subfuns"]
    pairs = zip((body, *(wrap(rule.call_wrapped) for rule in old[1:])), old, strict=True)
    functions = tuple(linear_util.wrap_init(new, debug_info=x.debug_info) for new, x in pairs)
    return params | {"subfuns": functions}


def held_jaxprs(params: Mapping[str, Any]) -> Iterator[Jaxpr]:
    """Among an equation's parameters, or those of its hijax call."""
    return jaxprs_in_params(hijax_parameters(params) or params)


@needed_by("accelerate over a hijax primitive")
def hijax_parameters(params: Mapping[str, Any]) -> dict[str, Any]:
    return params["_prim"].params if "_prim" in params else {}


def call_hijax_anew(eqn: JaxprEqn, *values: Any, **changes: Any) -> list[Any]:
    """With those of these changes that name a parameter of the call."""
    params = {name: changes.get(name, x) for name, x in hijax_parameters(eqn.params).items()}
    return type(eqn.params["_prim"])(**params)(*values)


# Traces


@needed_by("accelerate")
def trace_type() -> type:
    from jax._src.core import Trace

    return Trace


@needed_by("accelerate")
def current_trace() -> Any:
    from jax._src.core import trace_ctx

    return trace_ctx.trace


@needed_by("accelerate")
def trace_of(tracer: Any) -> Any:
    return tracer._trace


@needed_by("accelerate")
def transformations_of(value: Any) -> tuple[int, bool]:
    """How many of it the `vmap`s that are running make, and whether it is being differentiated."""
    from jax._src.interpreters.ad import JVPTracer, LinearizeTracer
    from jax._src.interpreters.batching import BatchTracer

    copies, has_tangent = 1, False
    while isinstance(value, BatchTracer | JVPTracer | LinearizeTracer):
        if isinstance(value, BatchTracer):
            size = 1 if value.batch_dim is None else value.val.shape[value.batch_dim]
            copies, value = copies * (size if isinstance(size, int) else 1), value.val
        else:
            has_tangent, value = True, value.primal
    return copies, has_tangent


@needed_by("accelerate")
def equations_so_far(trace: Any) -> list[Any]:
    """Of a jaxpr that is still being traced."""
    return trace.frame.get_eqns()


@needed_by("accelerate over a derivative rule that closes over a traced value")
def revive(tracer: Any) -> None:
    """Lets a tracer of a finished `vmap` be used, as the rules that it has mapped may do."""
    from jax._src.interpreters.batching import BatchTracer

    if isinstance(tracer, BatchTracer):
        tracer._trace._invalidated = False


def detach(tracer: Any) -> None:
    """From its finished trace. jax 0.12 refuses a `fwd` rule that holds one of that trace's own."""
    tracer._trace = copy.copy(trace_of(tracer))


@needed_by("accelerate")
def wrap_rules_from_now_on(wrap: Callable[[Any], Any], on_call: Callable[[Any], None]) -> None:
    """If a jaxpr is being traced, it passes each `jvp` and `fwd` rule that it meets to `wrap`.

    It passes the parameters of every other equation to `on_call`, since they may hold more rules.
    """
    from jax._src.interpreters.partial_eval import DynamicJaxprTrace

    if type(trace := current_trace()) is DynamicJaxprTrace:
        trace.__class__ = _wrapping_trace(DynamicJaxprTrace, wrap, on_call)


@functools.cache
def _wrapping_trace(base: Any, wrap: Callable[[Any], Any], on_call: Callable[[Any], None]) -> type:
    process = base.process_primitive

    def process_primitive(self: Any, primitive: Any, tracers: Any, params: Any) -> Any:
        on_call(params)
        return process(self, primitive, tracers, params)

    def wrapping(method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, primitive, function, rule, *rest, **params: method(
            self, primitive, function, wrap(rule), *rest, **params
        )

    methods = {f"process_{x}": wrapping(getattr(base, f"process_{x}")) for x in CUSTOM_RULES}
    members = {"__slots__": (), "process_primitive": process_primitive, **methods}
    return type("JaxprTrace", (base,), members)


# What `explain` reads


@needed_by("explain, or strict=True, over a hijax primitive")
def expansion(eqn: Any) -> Callable[..., Any] | None:
    """What a hijax call stands for, such as a checkpoint under `jax_remat3`."""
    return eqn.primitive.to_lojax if "_prim" in eqn.params else None


def hijax_name(eqn: Any) -> str | None:
    """Of the call, or of the one that it maps."""
    call = eqn.params.get("_prim")
    while type(call).__name__ == "VmapOf":
        call = call.prim
    return None if call is None else type(call).__name__


@needed_by("explain, or strict=True,")
def lowered_function(primitive: Any) -> Callable[..., Any] | None:
    """The function that `mlir.lower_fun` made a primitive's lowering of, for CUDA."""
    from jax._src.interpreters.mlir import _lowerings, _platform_specific_lowerings

    on_cuda = _platform_specific_lowerings.get("cuda", {})
    rule = getattr(on_cuda.get(primitive) or _lowerings.get(primitive), "rule", None)
    if not getattr(rule, "__qualname__", "").startswith("lower_fun."):
        return None
    return inspect.getclosurevars(rule).nonlocals["fun"]  # type: ignore[arg-type]


def frames_of(traceback: Any) -> Iterator[tuple[str, int, int, str]]:
    """The file, line, column and function of each, innermost first."""
    with needed_by("explain, or accelerate over short products,"):
        for code, offset in zip(*traceback.raw_frames(), strict=True) if traceback else ():
            line, column, _, _ = traceback.code_addr2location(code, offset)
            yield code.co_filename, line, column, code.co_qualname


# Lowering over several devices


_ON_A_MESH = "A product on Auto mesh axes, or whose operands move between devices,"


@needed_by(_ON_A_MESH)
def is_exporting(ctx: mlir.LoweringRuleContext) -> bool:
    return ctx.module_context.lowering_parameters.for_export


@needed_by(_ON_A_MESH)
def register_partitioner(target: str, partition: Any, infer: Any) -> None:
    """With the built-in backends, and with each plugin, now or once JAX has found it."""
    from jax._src.lib import xla_client
    from jax._src.xla_bridge import register_plugin_callbacks

    register = functools.partial(
        xla_client.register_custom_call_partitioner,
        target,
        lambda users_tiling, *_: users_tiling,
        partition,
        infer,
    )
    register()
    register_plugin_callbacks(register)


@needed_by(_ON_A_MESH)
def set_sharding_rule(call: Any, rule: Any) -> None:
    from jax._src.custom_partitioning_sharding_rule import sdy_sharding_rule_to_mlir

    types = ([value.type for value in values] for values in (call.operands, call.results))
    call.attributes["sdy.sharding_rule"] = sdy_sharding_rule_to_mlir(rule, *types)


def lowered_for_shards(
    fn: Callable[..., Any], types: Sequence[Any], mesh: Any, platform: str
) -> bytes:
    """StableHLO for each device of the mesh, over whose axes `fn` may communicate."""
    with needed_by(_ON_A_MESH):
        from jax._src.core import extend_axis_env_nd
        from jax._src.interpreters.mlir import build_mlir_module_helper, module_to_bytecode

    context = mlir.SPMDAxisContext(mesh, frozenset(mesh.axis_names))
    with extend_axis_env_nd(mesh.shape.items()):
        closed = jax.make_jaxpr(fn)(*types)
        module = build_mlir_module_helper(
            closed, name="shard", platforms=[platform], backend=None, axis_context=context
        )
    return module_to_bytecode(module)


@needed_by(_ON_A_MESH)
def tiling_of(mesh: Any, spec: jax.P, rank: int) -> Any:
    return jax.NamedSharding(mesh, spec)._to_xla_hlo_sharding(rank)


@needed_by(_ON_A_MESH)
def each_result(shape: Any, tiling: Any) -> list[tuple[Any, Any]]:
    """Its shape and its tiling, from those of a call. XLA holds several results in a tuple."""
    if not shape.is_tuple():
        return [(shape, tiling)]
    return list(zip(shape.tuple_shapes(), tiling.tuple_elements(), strict=True))


@needed_by(_ON_A_MESH)
def tiling_of_results(shape: Any, mesh: Any, specs: Sequence[jax.P]) -> Any:
    pairs = zip(shape.tuple_shapes() if shape.is_tuple() else [shape], specs, strict=True)
    tilings = [tiling_of(mesh, spec, len(own.dimensions())) for own, spec in pairs]
    return tilings[0].tuple_sharding(shape, tilings) if shape.is_tuple() else tilings[0]


@needed_by(_ON_A_MESH)
def tile_of_each_device(tiling: Any, rank: int, devices: int) -> np.ndarray:
    """`[devices, rank]`: along each axis of an array, the index of the tile that a device holds."""
    tiles = np.zeros((devices, rank), np.int64)
    if tiling is not None and tiling.is_tiled():
        grid = tiling.tile_assignment_dimensions()
        indices = np.indices(grid).reshape(len(grid), -1)
        tiles[tiling.tile_assignment_devices()] = indices[:rank].T
    return tiles


# Other interpreters' tables of rules. `when_imported` reports a name that has moved.

PALLAS_TRITON = "jax._src.pallas.triton.lowering"  # gone in jax 0.12
PALLAS_TPU = "jax._src.pallas.mosaic.lowering"


def check_for_nans(primitive: Any) -> None:
    from jax._src.checkify import error_checks, nan_error_check

    error_checks[primitive] = functools.partial(nan_error_check, primitive)


def estimate_in_pallas(primitive: Any, definition: Callable[..., Any]) -> None:
    from jax._src.pallas.cost_estimate import cost_estimate_jaxpr, register_cost_rule

    def rule(ctx: Any, **params: Any) -> Any:
        traced = jax.make_jaxpr(functools.partial(definition, **params))(*ctx.avals_in)
        return cost_estimate_jaxpr(traced)

    register_cost_rule(primitive, rule)


def lower_in_triton(lowering: Any, primitive: Any, definition: Callable[..., Any]) -> None:
    rule = lowering.lower_fun(definition, multiple_results=primitive.multiple_results)
    lowering.register_lowering(primitive)(rule)


def lower_in_mosaic(lowering: Any, primitive: Any, definition: Callable[..., Any]) -> None:
    lowering.register_lowering_rule(primitive)(lowering.lower_fun(definition))

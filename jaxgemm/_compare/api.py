"""The public function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from jaxgemm._accelerate.api import accelerate
from jaxgemm._base.compat import current_trace
from jaxgemm._compare.call import Call
from jaxgemm._compare.difference import difference
from jaxgemm._compare.report import ACCELERATED, PLAIN, Comparison, Findings, comparison_of
from jaxgemm._compare.sides import Runner, Side, first_alike, peak_bytes
from jaxgemm._ops.trees import is_quantized
from jaxgemm._timer.compilation import compiling_alike, graph_options
from jaxgemm._timer.programs import time_programs


def compare(fn: Callable[..., Any], /, *args: Any, **settings: Any) -> Comparison:
    """Runs `fn(*args)` under plain `jit` and under `accelerate`, and says how they differ.

    It compiles both, and then takes about three seconds, or a dozen calls of each if that is more.

    Args:
      fn: whatever `accelerate` takes. If it is jitted and donates an argument, a copy is donated,
        and each call takes the last one's result in its place.
      *args: real inputs. Leaves that are not arrays stay static, and no state changes. The plain
        side gets each `QuantizedArray` dequantized beforehand.
      **settings: those of `accelerate`.

    Returns:
      `.speedup` is the plain time over the accelerated one, and `.difference` is that of their
      results, relative and by norm. Printed, it shows both times, both peak memories, and the
      kernels that take the most time on each side.
    """
    _check(fn, args, settings)
    call = Call(fn, args)
    arrays = {PLAIN: call.plain_arrays, ACCELERATED: call.arrays}
    functions = {PLAIN: call.of_arrays, ACCELERATED: accelerate(call.of_arrays, **settings)}
    sides = {name: Side.of(functions[name], arrays[name], call.donated) for name in arrays}
    alike = first_alike(sides)
    with compiling_alike() as compile:
        started = {x: compile(sides[x].lowered, graph_options()) for x in sides if alike[x] == x}
    programs = {name: future.result() for name, future in started.items()}

    runners, results = {}, {}
    for name, program in programs.items():
        with call.restoring_refs():
            runners[name] = Runner(program, sides[name].feedback, jax.tree.leaves(arrays[name]))
            results[name] = sides[name].result_tree.unflatten(runners[name].results)
            results[name]["the new state of the Refs"] = call.ref_values()
    apart = difference(results[alike[ACCELERATED]], results[PLAIN])
    results.clear()  # the timed calls need the memory
    executable: Any = programs[PLAIN].runtime_executable()
    devices = executable.local_devices()
    with call.restoring_refs():
        timings = time_programs(runners, on_gpu=devices[0].platform == "gpu")
    return comparison_of(
        Findings(
            devices,
            timings,
            {name: peak_bytes(program) for name, program in programs.items()},
            apart,
            has_results=sides[PLAIN].result_tree.num_leaves > 0,
            dequantizes=any(map(is_quantized, call.arrays)),
            plain_calls_kernels="custom_call @jaxgemm" in sides[PLAIN].lowered.as_text(),
        )
    )


def _check(fn: Any, args: Sequence[Any], settings: Mapping[str, Any]) -> None:
    if not callable(fn):
        raise TypeError(
            f"fn must be a function or a callable module, got {type(fn).__name__}. Pass it "
            "uncalled, followed by its arguments: compare(fn, *args)."
        )
    _, *known = inspect.signature(accelerate).parameters
    if unknown := [name for name in settings if name not in known]:
        raise TypeError(
            f"compare takes accelerate's settings ({', '.join(known)}), got {unknown[0]}=. Give "
            "fn its own keyword arguments with functools.partial."
        )
    accelerate(fn, **settings)  # checks their values
    leaves = {"fn": jax.tree.leaves_with_path(fn), "args": jax.tree.leaves_with_path(args)}
    for name, path, leaf in ((name, *x) for name, own in leaves.items() for x in own):
        if fault := _why_unusable(leaf):
            raise TypeError(
                f"compare runs fn, so it needs real arrays, but {name}{jax.tree_util.keystr(path)} "
                f"{fault}."
            )
    with jax.core.eval_context():
        untraced = current_trace()
    if current_trace() is not untraced:
        raise TypeError(f"compare runs fn, so it cannot be traced. {_OUTSIDE}.")


_OUTSIDE = "Call compare outside jit, grad and vmap, and pass it the transformed function"


def _why_unusable(leaf: Any) -> str:
    if isinstance(leaf, jax.core.Tracer):
        return f"is a tracer. {_OUTSIDE}"
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return "is a ShapeDtypeStruct. For shapes alone, use explain(accelerate(fn), *args)"
    if isinstance(leaf, jax.Array) and leaf.is_deleted():
        return "has been deleted, or donated to an earlier call. Pass that call's result"
    return ""

"""What each of a fixed set of calls lowers to, and what `explain` says of it.

An entry is named ``subject/call/target/part``. The target is a card, or "cpu". The parts are
``explain``; ``program``, the StableHLO without the handlers' attributes; ``calls``, those
attributes; and on Auto mesh axes ``shards``, the calls and collectives once XLA has split it.
An error that a call raises is recorded in place of the text.
"""

import contextlib
import hashlib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax

import jaxgemm
from tools.records._calls import DEVICE_COUNT, Call, calls

_CARDS = ("H100", "A100")
_PARTS = ("explain", "program", "calls", "shards")
_HANDLER_CALL = re.compile(r"(custom_call @jaxgemm_(?!partitioned)\w+)(\(.*?\)) (\{.*\})( : .*)")
_NEXT_ATTRIBUTE = re.compile(r", (?=\w+ = )")
_PARTITIONED = "@(?:jaxgemm_partitioned|CustomSPMDPartitioning)"  # as older commits call it
_CALLBACK_KEY = re.compile(rf'({_PARTITIONED}.*backend_config = )"(?:\\.|[^"\\])*"')
_OPTIONS = sys.modules[jaxgemm.options.__module__]  # other commits keep them elsewhere
_PLACE = re.compile(r"\S+\.py:\d+:\d+")
_SHARD_OP = re.compile(
    r"= (\S+|\(.*?\)) (all-reduce|reduce-scatter|all-gather|all-to-all|collective-permute|"
    r"custom-call|dot|convolution)\("
)


def entries(wanted: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    if jax.config.jax_num_cpu_devices != DEVICE_COUNT:
        jax.config.update("jax_num_cpu_devices", DEVICE_COUNT)
    for call in calls():
        for target in (*_CARDS, "cpu"):
            names = {part: f"{call.name}/{target}/{part}" for part in _PARTS}
            if any(map(wanted, names.values())):
                yield from ((names[part], text) for part, text in _parts(call, target) if text)


def _parts(call: Call, target: str) -> Iterator[tuple[str, str]]:
    card = None if target == "cpu" else target
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.default_device(jax.devices("cpu")[0]))
        stack.enter_context(jaxgemm.options(device=card, **call.options))
        # The calls are small. A commit that lacks this weighs no time.
        stack.enter_context(getattr(_OPTIONS, "ignoring_time", contextlib.nullcontext)())
        if call.mesh is not None:
            stack.enter_context(jax.set_mesh(call.mesh))
        args = call.make_arguments()
        yield "explain", _or_error(_explained, call.fn, args, card)
        text = _or_error(_lowered, call.fn, args, "cuda" if card else "cpu")
        yield "program", _HANDLER_CALL.sub(r"\1\2\4", text)
        found = _HANDLER_CALL.finditer(text)
        yield "calls", "\n".join(_NEXT_ATTRIBUTE.sub("\n  ", f"{x[1]} {x[3]}") for x in found)
        if target == _CARDS[0] and re.search(_PARTITIONED, text):
            yield "shards", _or_error(_on_shards, call.fn, args)


def _or_error(make_text: Callable[..., str], *args: Any) -> str:
    try:
        text = make_text(*args)
    except (TypeError, ValueError) as error:
        text = f"{'TypeError' if isinstance(error, TypeError) else 'ValueError'}: {error}"
    return _PLACE.sub("PLACE", text)


def _explained(fn: Callable[..., Any], args: tuple[Any, ...], card: str | None) -> str:
    explanation = jaxgemm.explain(fn, *args, device=card)
    lines = [repr(explanation)]
    for x in explanation:
        rejected = hashlib.sha256(repr(sorted(x.rejected.items())).encode()).hexdigest()[:8]
        lines.append(f"on_purpose={x.on_purpose} split_k={x.split_k} {rejected=!s} {x.place}")
    return "\n".join(lines)


def _lowered(fn: Callable[..., Any], args: tuple[Any, ...], platform: str) -> str:
    text = jax.jit(fn).trace(*args).lower(lowering_platforms=(platform,)).as_text()
    return _CALLBACK_KEY.sub(r"\1KEY", text)


def _on_shards(fn: Callable[..., Any], args: tuple[Any, ...]) -> str:
    """XLA splits a program only when it compiles, so this takes the handlers for CPUs."""
    with _OPTIONS.cpu_test_handlers():
        text = jax.jit(fn).lower(*args).compile().as_text() or ""
    return "\n".join(f"{op} {types}" for types, op in _SHARD_OP.findall(text))

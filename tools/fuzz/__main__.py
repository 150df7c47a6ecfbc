"""Checks random calls against float64, and random programs against plain JAX's error too.

It begins cases until the seeds or the seconds run out, gives each family the same time, and exits
with 1 if any fails. Without a GPU the handlers plan for an H100 and run their reference.
"""

import collections
import dataclasses
import json
import math
import os
import sys
import textwrap
from collections.abc import Sequence
from typing import IO

import click
import jax

from tools.fuzz import workers
from tools.fuzz.cases import Limits, Outcome
from tools.fuzz.families import FORMS, family_of
from tools.fuzz.kernels import kind_of

LONGEST_ON_CPU = 200


def as_seeds(text: str) -> range:
    first, colon, stop = text.partition(":")
    if not first.isdecimal() or (stop and not (stop.isdecimal() and int(stop) > int(first))):
        raise ValueError(f"got {text!r}. Give one seed such as 7, a range such as 0:100, or 100:.")
    return range(int(first), int(stop or sys.maxsize) if colon else int(first) + 1)


def describe_failure(outcome: Outcome, limits: Limits) -> str:
    command = f"python -m tools.fuzz --family={outcome.form} --seeds={outcome.seed}"
    command += f" --longest={limits.longest}" + ("" if limits.gradients else " --no-gradients")
    parts = [outcome.description, ", ".join(outcome.kernels), outcome.fault]
    return f"FAILED {command}\n" + textwrap.indent("\n".join(filter(None, parts)), "    ")


def summary(outcomes: Sequence[Outcome]) -> str:
    lines = [f"{'form':24}{'cases':>7}{'on kernels':>12}{'failed':>8}  worst share of the bound"]
    for form in FORMS:
        if own := [x for x in outcomes if x.form == form]:
            launched, failed = sum(bool(x.kernels) for x in own), sum(bool(x.fault) for x in own)
            shares = [x.share_of_bound for x in own if x.share_of_bound is not None]
            worst = f"  {max(shares):.2f}" if shares else ""
            lines.append(f"{form:24}{len(own):7}{launched:12}{failed:8}{worst}")
    cases = collections.Counter(kind for x in outcomes for kind in set(map(kind_of, x.kernels)))
    names = {name for x in outcomes for name in x.kernels}
    kernels = collections.Counter(map(kind_of, names))
    lines += ["", f"{'family of kernels':56}{'cases':>7}{'kernels':>9}"]
    lines += [f"{kind:56}{count:7}{kernels[kind]:9}" for kind, count in sorted(cases.items())]
    failed = sum(bool(x.fault) for x in outcomes)
    return "\n".join(
        [*lines, "", f"{len(outcomes)} cases on {len(names)} kernels, {failed} failed"]
    )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--family",
    "families",
    type=click.Choice([*dict.fromkeys(map(family_of, FORMS)), *FORMS]),
    multiple=True,
    help="A family, or one of its forms. Repeat it for several.  [default: all]",
)
@click.option("--seeds", type=as_seeds, default="0:", metavar="N|N:M|N:", help="For each form.")
@click.option(
    "--seconds",
    type=click.FloatRange(0, min_open=True),
    help="Begin no case after this long.  [default: 60, unless the seeds have an end]",
)
@click.option("--processes", type=click.IntRange(1), default=1, help="They share the GPU.")
@click.option(
    "--longest",
    type=click.IntRange(4),
    help=f"Of any dimension.  [default: {Limits.longest}, or {LONGEST_ON_CPU} without a GPU]",
)
@click.option("--gradients/--no-gradients", default=True)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=300,
    help="A case that takes more seconds than this has hung.",
)
@click.option("--output", type=click.File("w", lazy=False), help="For a line of JSON a case.")
def main(
    families: Sequence[str],
    seeds: range,
    seconds: float | None,
    processes: int,
    longest: int | None,
    gradients: bool,
    timeout: float,
    output: IO[str] | None,
) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(max((os.cpu_count() or 1) // processes, 1)))
    device = jax.devices()[0]
    print(f"jax {jax.__version__} on {device.device_kind}", flush=True)
    longest = longest or (Limits.longest if device.platform == "gpu" else LONGEST_ON_CPU)
    limits = Limits(longest, gradients)
    forms = [x for x in FORMS if not families or {x, family_of(x)} & {*families}]
    seconds = seconds or (60 if seeds.stop == sys.maxsize else math.inf)
    schedule, outcomes = workers.Schedule(forms, seeds, seconds), []
    for outcome in workers.run_all(schedule, limits, processes, timeout):
        outcomes.append(outcome)
        if output:
            print(json.dumps(dataclasses.asdict(outcome)), file=output, flush=True)
        if outcome.fault:
            print(describe_failure(outcome, limits), flush=True)
    print(summary(outcomes))
    if not outcomes:
        sys.exit(f"No case began in {seconds:g} s. Give more --seconds.")
    sys.exit(any(x.fault for x in outcomes))


if __name__ == "__main__":
    main()

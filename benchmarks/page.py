"""docs/performance.md, from the results file."""

from collections.abc import Mapping, Sequence

from benchmarks import accuracy_study, scores, tables
from benchmarks.models import cases
from benchmarks.results import Row, Section, is_measured
from benchmarks.suites import (
    CONV_SECTIONS,
    PRECISION_SECTIONS,
    QUANTIZED_SECTIONS,
    RAGGED_SECTIONS,
    STUDIES,
    SUITES,
)
from jaxgemm._profiler.running import timing

CHART = "performance.svg"
_WORST_SHOWN = 8
_THRESHOLD = f"{timing.WALL_CLOCK_FLOPS / 1e9:g} GFLOP"
_WITHOUT_TURNS = (accuracy_study.NAME, "first-call")

_INTRODUCTION = """\
<!-- Written by `python -m benchmarks report` from benchmarks/results.json. Do not edit. -->

# Performance

A ratio is the fastest peer's time over jaxgemm's, on the same card in the same run: above 1,
jaxgemm is faster. The peers are XLA's own product, cuBLAS through PyTorch and, for odd shapes,
padding by hand before cuBLAS. Shapes are `a[M,K] @ b[K,N]` in bf16 unless stated.
[The profiler's page](profiler.md) explains the timing, the verification and the floor.
[The routing page](routing.md#where-xla-is-ahead) says where XLA is ahead, and why."""

_METHOD = f"""\
Contenders take turns in shuffled order, and the median counts. Each table names its method:

- **Under sustained load**, for products from {_THRESHOLD} up and for models. Each of \
{timing.WALL_CLOCK_TURNS} turns runs for
  {timing.SUSTAINED_SECONDS} s uncounted, and is then timed on the wall clock for \
{timing.SUSTAINED_SECONDS} s.
- **By the trace**, below that: the span of a call's kernels, on the GPU's clock."""

_QUANTIZED_INTRODUCTION = """\
With [quantized weights](quantization.md) the peer is "16-bit XLA": XLA's product with unquantized
weights of the same shape and layout, in the activations' type. jaxgemm's weights are normal values
put through `quantize`, and their bytes include the scales. Types have
[the profiler's names](profiler.md#problems): s4 is int4, and s8 is int8."""

_PRECISION_INTRODUCTION = """\
Rows of [other precisions](numerics.md) name their operands as the profiler does. "scales
128/128x128" gives [the blocks](profiler.md#scales) of `a`, then of `b`: here, groups of 128
along K, and squares."""

_RAGGED_INTRODUCTION = """\
A ragged shape is `G x MxNxK`: G groups share M rows, and each has its own `[K,N]` weights. The peer
is PyTorch's `_grouped_mm`, on the same operands and [group sizes](profiler.md#grouped-products),
which neither side rounds or pads. It gets their running sums beforehand. XLA sets no ratio, and is
timed on the smallest shape only: `lax.ragged_dot` multiplies every row by every group's weights.
Bytes and the floor leave out the weights of empty groups."""

_CONV_INTRODUCTION = """\
A [convolution's](convolution.md) shape is `NxHxWxC>K RxS/stride`, always that of the forward one: N
NHWC images go from C channels to K, through an HWIO filter. The peer is XLA, which calls cuDNN:
`lax.conv_general_dilated`, or JAX's own transpose of it for the data gradient. Its time includes
whatever XLA runs around cuDNN's kernel, as in any JAX program. That may be to reorder or reverse
the filter, to pad the channels, or to copy an image whose padding is uneven. Operations are the
forward convolution's, so the zeros that a stride inserts into a gradient do not count."""


def describe(environment: Mapping[str, str]) -> str:
    bare = ("device", "date")
    return ", ".join(text if key in bare else f"{key} {text}" for key, text in environment.items())


def render(sections: Mapping[str, Section], has_chart: bool) -> str:
    summary = [
        {
            "suite": f"[{name}](#{cases.GROUP if name in cases.CASES else name})",
            "figure": check.what + _shortfall(sections[name]["rows"]),
            "measured": check.measured,
            "target": check.target,
            "verdict": check.verdict,
        }
        for name in sections
        for check in scores.checks(name, sections)
    ]
    parts = [_INTRODUCTION, _METHOD]
    if any(name in QUANTIZED_SECTIONS for name in sections):
        parts.append(_QUANTIZED_INTRODUCTION)
    if any(name in PRECISION_SECTIONS for name in sections):
        parts.append(_PRECISION_INTRODUCTION)
    if any(name in RAGGED_SECTIONS for name in sections):
        parts.append(_RAGGED_INTRODUCTION)
    if any(name in CONV_SECTIONS for name in sections):
        parts.append(_CONV_INTRODUCTION)
    if has_chart:
        parts.append(f"![Speed against the fastest peer, for each shape]({CHART})")
    if summary:
        parts += ["## Targets", _table(summary)]
    models = {name: section for name, section in sections.items() if name in cases.CASES}
    parts += _models(models) if models else []
    for name, section in sections.items():
        if name in models:
            continue
        parts += [f"## {name}", SUITES[name].description if name in SUITES else STUDIES[name]]
        if rows := list(filter(is_measured, section["rows"])):
            parts.append(_table([tables.cells(name, row) for row in _shown_rows(name, rows)]))
        parts.append(_provenance([name], section))
    return "\n\n".join(parts) + "\n"


def _models(sections: Mapping[str, Section]) -> list[str]:
    """Each case is a section of the results, so that it can be run alone. They share a table."""
    runs: dict[str, list[str]] = {}
    for name, section in sections.items():
        runs.setdefault(_measurement(name, section), []).append(name)
    return [
        f"## {cases.GROUP}",
        cases.DESCRIPTION,
        _table([tables.cells(name, row) for name, x in sections.items() for row in x["rows"]]),
        "\n".join(f"- `{name}`: {cases.CASES[name].description}" for name in sections),
        *(_provenance(names, sections[names[0]]) for names in runs.values()),
    ]


def _shortfall(rows: Sequence[Row]) -> str:
    count = sum(map(is_measured, rows))
    return f", for {count} of {len(rows)} problems" if count < len(rows) else ""


def _provenance(names: list[str], section: Section) -> str:
    arguments = cases.GROUP if names == list(cases.CASES) else " ".join(names)
    command = f"python -m benchmarks run {arguments} {section['flags']}".strip()
    return f"`{command}` {_measurement(names[0], section)}"


def _measurement(name: str, section: Section) -> str:
    """On what, and by which method, the rows were measured."""
    rows, machine = list(filter(is_measured, section["rows"])), describe(section["environment"])
    if not rows:
        return "has no current figures."
    sustained = {name in cases.CASES or timing.is_sustained(row.get("flops", 0)) for row in rows}
    if name in _WITHOUT_TURNS:
        method = ""
    elif len(sustained) == 1:
        method = " Timed under sustained load." if all(sustained) else " Timed by the trace."
    else:
        where = f", on {describe(section['traced_on'])}" if "traced_on" in section else ""
        method = f" Timed under sustained load from {_THRESHOLD} up, and below that by the trace"
        method += f"{where}."
    missing = len(section["rows"]) - len(rows)
    gap = f" Its problems from {_THRESHOLD} up, {missing} in all, have no current figures."
    return f"on {machine}.{method}{gap if missing else ''}"


def _shown_rows(name: str, rows: list[Row]) -> list[Row]:
    if name != "regret":
        return rows
    most_regret = sorted(rows, key=lambda row: -(scores.regret(row) or 0))[:_WORST_SHOWN]
    slowest = sorted(rows, key=lambda row: scores.pick_against_xla(row) or 0)[:_WORST_SHOWN]
    return most_regret + [row for row in slowest if row not in most_regret]


def _table(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0])] + [list(row.values()) for row in rows]
    return "\n".join(
        "| " + " | ".join(text.replace("|", r"\|") for text in line) + " |" for line in lines
    )

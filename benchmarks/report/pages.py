"""The published figures. Targets and verdicts stay in the terminal."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.benchmark import MISSING, Benchmark, Cells, Sections, optional, ratios
from benchmarks.catalog import BENCHMARKS, GROUPS
from benchmarks.harness.trial import speedups
from benchmarks.programs.definition import PLAIN_JIT
from benchmarks.results import Row, Section, describe, is_measured
from benchmarks.studies import einsums, programs, regret
from benchmarks.studies.programs import Case
from benchmarks.suites.suite import Suite
from jaxgemm._timer import timing

CHART = "performance.svg"
_THRESHOLD = f"{timing.WALL_CLOCK_FLOPS / 1e9:g} GFLOP"
_NOTICE = (
    "<!-- Written by `python -m benchmarks report` from benchmarks/results.json. Do not edit. -->"
)
_END = "<!-- End of the written part. -->"

_METHOD = f"""\
A ratio is the fastest peer's time over jaxgemm's, on the same card in the same run: above 1,
jaxgemm is faster. Results are verified before they are timed. Contenders take turns in shuffled
order, and the median counts.

- **Under sustained load**, for products from {_THRESHOLD} up and for programs. Each of \
{timing.WALL_CLOCK_TURNS} turns runs for
  {timing.SUSTAINED_SECONDS} s uncounted, and is then timed on the wall clock for \
{timing.SUSTAINED_SECONDS} s.
- **By the trace**, below that: the span of a call's kernels, on the GPU's clock.

`python -m benchmarks run NAME` measures a row again. [Results](results.md) has every shape, with
its command, versions and date. [The profiler's page](profiler.md) explains the timing and the
verification, and [the routing page](routing.md#where-xla-is-ahead) says where XLA is ahead."""

_RESULTS_INTRODUCTION = """\
Every measured figure, with its command. [Performance](performance.md) has the method and a summary.
Shapes are `a[M,K] @ b[K,N]` in bf16 unless stated. The peers are XLA's own product, cuBLAS through
PyTorch and, for odd shapes, padding by hand before cuBLAS. [The profiler's page](profiler.md)
explains the floor."""

# The README's rows: the work, the sections that give its figures, and the peer.
_HEADLINES = [
    (
        "Training steps of GPT-2 and of a Llama, under `accelerate`",
        "gpt2-train llama-train",
        "Plain `jit`",
    ),
    (
        "Llama-8B layers decoding under `accelerate`, unrolled and in a `scan`",
        "llama-decode llama-decode-scan",
        "Plain `jit`",
    ),
    (
        "The same unrolled, with int4 weights and with int8",
        "llama-decode-int4 llama-decode-int8",
        "Plain `jit` on bf16 weights",
    ),
    ("Random einsums between elementwise neighbours, under `accelerate`", "einsums", "Plain `jit`"),
    ("Large odd sizes, such as 4095x4095x4095", "odd", "XLA"),
    ('f32 at `precision="highest"`', "f32", "XLA"),
    ("Fused GELU and SwiGLU layers", "fused", "XLA"),
    (
        "`ragged_dot`, and its weight gradient",
        "ragged-forward ragged-wgrad",
        "PyTorch's grouped GEMM",
    ),
    ("Data gradients of 3x3 convolutions", "dgrad", "cuDNN, through XLA"),
    ("Large fp8 and int8 products", "8-bit", "XLA"),
    ("Large dense bf16 products", "dense", "The faster of XLA and cuBLAS"),
    ("Random products that take XLA under 3 us", "regret", "XLA"),
]


def render(sections: Sections, docs: Path, has_chart: bool) -> dict[Path, str]:
    """The text of each page, and of the README beside them if it has a written part."""
    pages = {
        docs / "performance.md": _joined(_performance(sections, has_chart)),
        docs / "results.md": _joined(_results(sections)),
    }
    readme = docs.parent / "README.md"
    parts = (
        re.split(f"{re.escape(_NOTICE)}\n|{re.escape(_END)}\n", readme.read_text())
        if readme.exists()
        else []
    )
    if len(parts) == 3:
        pages[readme] = parts[0] + _joined(_headlines(sections)) + parts[2]
    return pages


def _performance(sections: Sections, has_chart: bool) -> Iterator[str]:
    whole, suites, studies, behind = [], [], [], []
    for name, section in sections.items():
        benchmark, rows = BENCHMARKS[name], section["rows"]
        link = f"[{name}](results.md#{benchmark.group if isinstance(benchmark, Case) else name})"
        row, values = (
            {"name": link, "what": benchmark.summary + _shortfall(rows)},
            _ratios(name, rows),
        )
        if isinstance(benchmark, Case):
            whole.append(row | _program_cells(benchmark, *rows))
        elif isinstance(benchmark, Suite) and values:
            worst = f"{min(values):.2f}x"
            suites.append(
                row
                | {"against": benchmark.against(rows), "geomean": _geomean(values), "worst": worst}
            )
            behind += [name] if geometric_mean(values) < 0.995 else []
        else:
            studies.append(row | {"figures": _figures(benchmark, sections)})
    yield from [_NOTICE, "# Performance", f"Measured on {_devices(sections, sections)}."]
    if whole:
        yield from ["## Whole programs", "Each under `accelerate`, against the plain program."]
        yield from _table_of_programs(whole)
    if suites:
        yield from ["## Single products", "Operands are bf16 unless stated.", _table(suites)]
    if behind:
        yield textwrap.fill(
            f"In geomean the peer is faster in {', '.join(behind)}.", 100, break_on_hyphens=False
        )
    if has_chart:
        yield f"![Speed against the fastest peer, for each shape]({CHART})"
    if studies:
        yield from ["## Studies", _table(studies)]
    yield from ["## Method", _METHOD]


def _program_cells(case: Case, row: Row) -> Cells:
    return {
        "against": case.baseline(row),
        "ratio": programs.shown_speedup(row, programs.WHOLE, 2),
        "grad outside": programs.shown_speedup(row, programs.OUTSIDE, 2),
        "held out": case.cells(row)["held out"],
    }


def _table_of_programs(rows: list[Cells]) -> Iterator[str]:
    """Without the columns that no row fills."""
    headings = [x for x in rows[0] if any(row[x] != MISSING for row in rows)]
    legend = [text for x, text in programs.LEGEND.items() if x in headings]
    if any(programs.UNTOUCHED in row.values() for row in rows):
        legend.append(programs.UNTOUCHED_LEGEND)
    if legend:
        yield " ".join(legend)
    yield _table([{x: row[x] for x in headings} for row in rows])


def _results(sections: Sections) -> Iterator[str]:
    yield from [_NOTICE, "# Results", _RESULTS_INTRODUCTION]
    benchmarks = [BENCHMARKS[name] for name in sections]
    yield from filter(
        None, dict.fromkeys(x.introduction for x in benchmarks if isinstance(x, Suite))
    )
    if cases := [x for x in benchmarks if isinstance(x, Case)]:
        yield from _programs(cases, sections)
    for benchmark in (x for x in benchmarks if not isinstance(x, Case)):
        section = sections[benchmark.name]
        yield from [f"## {benchmark.name}", _description(benchmark)]
        if rows := list(filter(is_measured, section["rows"])):
            yield _table([benchmark.cells(row) for row in benchmark.shown_rows(rows)])
        if figures := _figures(benchmark, sections):
            yield f"Summary{_shortfall(section['rows'])}: {figures}."
        yield f"{_command([benchmark.name], section)} {_measurement(benchmark, section)}"


def _programs(cases: Sequence[Case], sections: Sections) -> Iterator[str]:
    """Each case is a section of the results, so that it can be run alone. They share a table."""
    yield from [f"## {Case.group}", programs.INTRODUCTION]
    yield from _table_of_programs([x.cells(row) for x in cases for row in sections[x.name]["rows"]])
    yield "\n".join(
        f"- `{x.name}`: {_description(x)} Summary: {_figures(x, sections)}." for x in cases
    )
    runs: dict[str, list[str]] = {}
    for case in cases:
        runs.setdefault(_measurement(case, sections[case.name]), []).append(case.name)
    yield from (f"{_command(names, sections[names[0]])} {text}" for text, names in runs.items())


def _headlines(sections: Sections) -> Iterator[str]:
    shown = [
        (work, own.split(), peer) for work, own, peer in _HEADLINES if {*own.split()} <= {*sections}
    ]
    overall = _overall(sections)
    yield _NOTICE
    if shown or overall:
        used = [name for _, names, _ in shown for name in names]
        devices = _devices(used + (_against_plain_jit(sections) if overall else []), sections)
        yield (
            f"On {devices}, under sustained load from {_THRESHOLD} up, and in geomean where there "
            "are several shapes:"
        )
        yield _table(
            overall
            + [
                {
                    "Work": work,
                    "Speed": ", ".join(_geomean(_ratios(x, sections[x]["rows"])) for x in names),
                    "Against": peer,
                }
                for work, names, peer in shown
            ]
        )
    yield _END


def _against_plain_jit(sections: Sections) -> list[str]:
    """The programs that have a ratio to the very same function, on the same arguments."""
    return [
        name
        for name, section in sections.items()
        if isinstance(case := BENCHMARKS[name], Case)
        and case.baseline(*section["rows"]) == PLAIN_JIT
        and _ratios(name, section["rows"])
    ]


def _overall(sections: Sections) -> list[Cells]:
    """A row for all the programs, once there are others than those with rows of their own."""
    names = _against_plain_jit(sections)
    if {*names} <= {*GROUPS["models"]}:
        return []
    rows = [row for name in names for row in sections[name]["rows"]]
    values = speedups(rows, programs.WHOLE)
    both = values + speedups(rows, programs.OUTSIDE)
    speed = f"{_geomean(values)}, from {min(both):.2f}x to {max(both):.2f}x"
    work = f"{len(names)} whole programs, small and large, under `accelerate`"
    return [{"Work": work, "Speed": speed, "Against": "Plain `jit`"}]


def _ratios(name: str, rows: Sequence[Row]) -> list[float]:
    benchmark = BENCHMARKS[name]
    if isinstance(benchmark, regret.Regret):
        return regret.ratios_where_xla_takes("under 3 us", rows)
    if isinstance(benchmark, Suite):
        return ratios(rows, benchmark.peers)
    if isinstance(benchmark, einsums.Einsums):
        return speedups(rows, einsums.ACCELERATED)
    return speedups(rows, programs.WHOLE) if isinstance(benchmark, Case) else []


def _geomean(values: Sequence[float]) -> str:
    return optional(geometric_mean(values) if values else None, "{:.2f}x")


def _figures(benchmark: Benchmark, sections: Sections) -> str:
    return "; ".join(f"{check.what} {check.measured}" for check in benchmark.checks(sections))


def _description(benchmark: Benchmark) -> str:
    return f"{benchmark.summary}. {benchmark.notes}".strip()


def _devices(names: Iterable[str], sections: Sections) -> str:
    return " and ".join(sorted({sections[name]["environment"]["device"] for name in names}))


def _shortfall(rows: Sequence[Row]) -> str:
    count = sum(map(is_measured, rows))
    return f", for {count} of {len(rows)} problems" if count < len(rows) else ""


def _command(names: list[str], section: Section) -> str:
    arguments = next((x for x in (Case.group, "models") if names == GROUPS[x]), " ".join(names))
    return f"`python -m benchmarks run {arguments} {section['flags']}".strip() + "`"


def _measurement(benchmark: Benchmark, section: Section) -> str:
    """On what, and by which method, the rows were measured."""
    rows, machine = list(filter(is_measured, section["rows"])), describe(section["environment"])
    if not rows:
        return "has no current figures."
    sustained = {timing.is_sustained(row.get("flops", 0)) for row in rows}
    if isinstance(benchmark, Case) or not benchmark.takes_turns:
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


def _table(rows: list[Cells]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0])] + [list(row.values()) for row in rows]
    return "\n".join(
        "| " + " | ".join(text.replace("|", r"\|") for text in line) + " |" for line in lines
    )


def _joined(parts: Iterable[str]) -> str:
    return "\n\n".join(parts) + "\n"

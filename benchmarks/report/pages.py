"""The published figures. Targets and verdicts stay in the terminal."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.benchmark import Benchmark, Cells, Sections, optional, ratios
from benchmarks.catalog import BENCHMARKS, GROUPS
from benchmarks.models import study as models
from benchmarks.models.study import Case
from benchmarks.results import Row, Section, describe, is_measured
from benchmarks.studies import regret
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

- **Under sustained load**, for products from {_THRESHOLD} up and for models. Each of \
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
    programs, suites, studies, behind = [], [], [], []
    for name, section in sections.items():
        benchmark, rows = BENCHMARKS[name], section["rows"]
        link = f"[{name}](results.md#{benchmark.group if isinstance(benchmark, Case) else name})"
        row, values = (
            {"name": link, "what": benchmark.summary + _shortfall(rows)},
            _ratios(name, rows),
        )
        if isinstance(benchmark, Case):
            programs.append(row | {"against": benchmark.baseline, "ratio": _geomean(values)})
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
    if programs:
        yield "## Whole programs"
        yield from [
            "A step under `accelerate`, against the plain step.",
            _table(programs),
        ]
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


def _results(sections: Sections) -> Iterator[str]:
    yield from [_NOTICE, "# Results", _RESULTS_INTRODUCTION]
    benchmarks = [BENCHMARKS[name] for name in sections]
    yield from filter(
        None, dict.fromkeys(x.introduction for x in benchmarks if isinstance(x, Suite))
    )
    if cases := [x for x in benchmarks if isinstance(x, Case)]:
        yield from _models(cases, sections)
    for benchmark in (x for x in benchmarks if not isinstance(x, Case)):
        section = sections[benchmark.name]
        yield from [f"## {benchmark.name}", _description(benchmark)]
        if rows := list(filter(is_measured, section["rows"])):
            yield _table([benchmark.cells(row) for row in benchmark.shown_rows(rows)])
        if figures := _figures(benchmark, sections):
            yield f"Summary{_shortfall(section['rows'])}: {figures}."
        yield f"{_command([benchmark.name], section)} {_measurement(benchmark, section)}"


def _models(cases: Sequence[Case], sections: Sections) -> Iterator[str]:
    """Each case is a section of the results, so that it can be run alone. They share a table."""
    yield from [f"## {Case.group}", models.INTRODUCTION]
    yield _table([case.cells(row) for case in cases for row in sections[case.name]["rows"]])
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
    yield _NOTICE
    if shown:
        devices = _devices((name for _, names, _ in shown for name in names), sections)
        yield (
            f"On {devices}, under sustained load from {_THRESHOLD} up, and in geomean where there "
            "are several shapes:"
        )
        yield _table(
            [
                {
                    "Work": work,
                    "Speed": ", ".join(_geomean(_ratios(x, sections[x]["rows"])) for x in names),
                    "Against": peer,
                }
                for work, names, peer in shown
            ]
        )
    yield _END


def _ratios(name: str, rows: Sequence[Row]) -> list[float]:
    benchmark = BENCHMARKS[name]
    if isinstance(benchmark, regret.Regret):
        return regret.ratios_where_xla_takes("under 3 us", rows)
    if isinstance(benchmark, Suite):
        return ratios(rows, benchmark.peers)
    return ratios(rows, ["xla"]) if isinstance(benchmark, Case) else []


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
    arguments = Case.group if names == GROUPS[Case.group] else " ".join(names)
    return f"`python -m benchmarks run {arguments} {section['flags']}".strip() + "`"


def _measurement(benchmark: Benchmark, section: Section) -> str:
    """On what, and by which method, the rows were measured."""
    rows, machine = list(filter(is_measured, section["rows"])), describe(section["environment"])
    if not rows:
        return "has no current figures."
    is_model = isinstance(benchmark, Case)
    sustained = {is_model or timing.is_sustained(row.get("flops", 0)) for row in rows}
    if not benchmark.takes_turns:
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

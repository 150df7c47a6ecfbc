"""What a suite is, and a short way to write its problems.

A ratio is the fastest peer's time over ours. `geomean` and `worst` are the targets for it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import geometric_mean
from typing import Any, ClassVar, Self

from benchmarks.benchmark import (
    Benchmark,
    Cells,
    Check,
    Measured,
    Run,
    Sections,
    at_least,
    cost_at_most,
    label,
    optional,
    ratio,
    ratios,
    row_of,
    time_of,
)
from benchmarks.peers import OURS, PEERS, UNQUANTIZED
from benchmarks.results import Row, microseconds
from jaxgemm._profiler.problems.arrays import TYPES, Tensor, block_name, default_scale_type
from jaxgemm._profiler.problems.gemm import GemmProblem
from jaxgemm._profiler.running import hardware
from jaxgemm._profiler.running.contenders import Program, jaxgemm_program
from jaxgemm._profiler.running.measure import Contest, Settings, measure
from jaxgemm._timer.timing import is_sustained

LAYOUT_TOLERANCE = 0.03  # what a transposed operand may cost


@dataclass(frozen=True, kw_only=True)
class Suite(Benchmark):
    geomean: float | None = None
    worst: float | None = None
    targets_at_m: Mapping[int, float] = field(default_factory=dict)
    peers: tuple[str, ...] = ("xla",)
    must_beat: tuple[str, ...] = ()  # further peers, to be slower on every shape
    also_timed: tuple[str, ...] = ()  # further peers, which count for no target
    same_speed_as: str = ""  # a suite of the same sizes
    is_charted: bool = True
    program: Program = OURS
    kernels: tuple[str, ...] = ()  # a glob for each problem, unless the planner has a free choice

    introduction: ClassVar[str] = ""  # to the suites of its class
    size_heading: ClassVar[str] = "MxNxK"
    shows_bandwidth: ClassVar[bool] = False

    @property
    def shown_peers(self) -> tuple[str, ...]:
        return self.peers + self.must_beat + self.also_timed

    @property
    def row_count(self) -> int:
        return len(self.problems)

    def only_large(self) -> Self:
        pairs = zip(self.kernels, self.problems, strict=False)
        kernels = tuple(glob for glob, problem in pairs if is_sustained(problem.flops))
        return replace(super().only_large(), kernels=kernels)

    def neighbours(self, summary: str, own: tuple[Any, ...], **changes: Any) -> Self:
        """Other problems with the same targets, which show whether a result is peculiar."""
        changes = {"name": f"{self.name}-neighbours", "notes": "", **changes}
        return replace(self, summary=summary, problems=own, **changes)

    @classmethod
    def measure(cls, benchmarks: Sequence[Self], run: Run) -> Iterator[Row]:
        contests = [x for suite in benchmarks for x in suite.contests(run.with_torch)]
        for contest, measured in zip(contests, cls.timed(contests, run.settings), strict=True):
            problem, epilogue = contest.problem, contest.problem.gemm.epilogue
            floor = hardware.floor_seconds(problem, hardware.device_name())
            yield row_of(problem, measured) | {
                "kernel": measured["jaxgemm"].kernel or "xla",
                "floor_microseconds": floor and microseconds(floor),
                **({"epilogue": str(epilogue)} if epilogue else {}),
                **cls.describe(problem),
            }

    def contests(self, with_torch: bool) -> Iterator[Contest]:
        peers = {name: PEERS[name] for name in self.shown_peers}
        theirs = {name: x.program for name, x in peers.items() if with_torch or not x.needs_torch}
        for at, problem in enumerate(self.problems):
            ours = jaxgemm_program(kernel=self.kernels[at]) if self.kernels else self.program
            yield Contest(problem, {"jaxgemm": ours}, theirs, self.variants(problem))

    def variants(self, problem: Any) -> dict[str, Any]:
        """What each peer gets that does not take the problem itself."""
        return {UNQUANTIZED: problem.unquantized} if UNQUANTIZED in self.peers else {}

    @classmethod
    def timed(cls, contests: Sequence[Contest], settings: Settings) -> Iterator[Measured]:
        return measure(contests, settings)

    @classmethod
    def describe(cls, problem: Any) -> Row:
        """What a row says of its problem beyond the profiler's arguments."""
        if not problem.is_mixed:
            return {}
        return {"weights": _describe_weights(problem), "bytes": problem.bytes}

    def cells(self, row: Row) -> Cells:
        ours, floor = row["microseconds"].get("jaxgemm"), row["floor_microseconds"]
        shown = {self.size_heading: label(row), "jaxgemm, us": time_of(row, "jaxgemm")}
        shown |= {f"{PEERS[peer].label}, us": time_of(row, peer) for peer in self.shown_peers}
        shown["ratio"] = optional(ratio(row, self.peers), "{:.3f}x")
        shown["TFLOP/s"] = optional(ours and row["flops"] / ours / 1e6, "{:.0f}")
        if self.shows_bandwidth or UNQUANTIZED in self.peers:
            shown["GB/s"] = optional(ours and row["bytes"] / ours / 1e3, "{:.0f}")
        shown["of floor"] = optional(ours and floor and floor / ours, "{:.0%}")
        if "workspace_bytes" in row:
            shown["workspace, bytes"] = f"{row['workspace_bytes']:,}"
        return shown | {name: row[name] for name in ("kernel", "weights") if name in row}

    def against(self, rows: Sequence[Row]) -> str:
        """The peers behind these rows' ratios."""
        timed = {peer for row in rows for peer in row["microseconds"]}
        labels = [PEERS[peer].label for peer in self.peers if peer in timed]
        return ("the faster of " if len(labels) > 1 else "") + " and ".join(labels)

    def figures(self, rows: Sequence[Row], sections: Sections) -> list[Check]:
        def is_whole(*peers: str) -> bool:
            """A missing peer or row could only have lowered the figure."""
            return all({"jaxgemm", *peers} <= row["microseconds"].keys() for row in rows)

        found = []
        if values := ratios(rows, self.peers):
            whole = is_whole(*self.peers)
            found.append(at_least("geomean", geometric_mean(values), self.geomean, whole))
            found.append(at_least("worst", min(values), self.worst, whole))
        for m, target in self.targets_at_m.items():
            own = [row for row in rows if row["problem"]["m"] == m]
            found += [at_least(f"at M = {m}", x, target) for x in ratios(own, self.peers)]
        for peer in self.must_beat:
            if values := ratios(rows, [peer]):
                found.append(at_least(f"worst against {peer}", min(values), 1.0, is_whole(peer)))
        return found + (self._layout_cost(sections) if self.same_speed_as in sections else [])

    def _layout_cost(self, sections: Sections) -> list[Check]:
        both = sections[self.name], sections[self.same_speed_as]
        ours, base = (
            {row["size"]: row["microseconds"].get("jaxgemm") for row in section["rows"]}
            for section in both
        )
        slowdowns = [time / base[size] for size, time in ours.items() if time and base.get(size)]
        if not slowdowns or len({x["environment"]["device"] for x in both}) > 1:
            return []
        return [cost_at_most("time over untransposed", geometric_mean(slowdowns), LAYOUT_TOLERANCE)]


def problems(sizes: str, dtype: str = "bf16", batch: int = 1) -> tuple[GemmProblem, ...]:
    """Row-major problems from sizes written as "MxNxK MxNxK"."""
    tensor = Tensor(TYPES[dtype])
    shapes = [map(int, size.split("x")) for size in sizes.split()]
    return tuple(
        GemmProblem(m, n, k, tensor, tensor, tensor, batch_count=batch) for m, n, k in shapes
    )


def _describe_weights(problem: GemmProblem) -> str:
    """Such as "s4 b[K,N], groups of 128"."""
    codes, scaling = problem.narrow.element, problem.scaling
    if problem.a.element.is_narrow:
        place = "a[K,M]" if problem.a.is_column_major else "a[M,K]"
    else:
        place = "b[N,K]" if problem.b.is_column_major else "b[K,N]"
    parts = [f"{codes.name} {place}"]
    if scaling is None:
        parts.append("raw")
    else:
        block = block_name(scaling.block)
        kind = "per" if block.isalpha() else "groups of" if block.isdigit() else "blocks of"
        parts.append(f"{kind} {block}")
        if not codes.is_integer or scaling.element != default_scale_type(codes, problem.wide_type):
            parts.append(f"{scaling.element.name} scales")
        parts += ["zero points"] * scaling.zero_points + ["act-order"] * scaling.act_order
    if problem.wide_type.name != "bf16":
        parts.append(f"{problem.wide_type.name} activations")
    return ", ".join(parts)

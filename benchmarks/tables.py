"""The cells that show a row of results, in the terminal and on the page."""

from benchmarks import accuracy_study, quantize_study, scores
from benchmarks.models.cases import CASES
from benchmarks.quantized_suites import ZERO_POINTS
from benchmarks.results import Row
from benchmarks.suite import GROUPED_MM, K_MAJOR, PLAIN_BF16, SCALED_MM, UNQUANTIZED
from benchmarks.suites import CONV_SECTIONS, RAGGED_SECTIONS, SUITES
from jaxgemm._cli.row_table import format_figure
from jaxgemm._profiler.problems.conv import ConvProblem

PEER_NAMES = {
    "xla": "XLA",
    "cublas": "cuBLAS",
    "padded": "padded",
    UNQUANTIZED: "16-bit XLA",
    SCALED_MM: "PyTorch",
    K_MAJOR: "K-major",
    GROUPED_MM: "PyTorch",
    PLAIN_BF16: "jaxgemm in bf16",
}
_MISSING = "-"


def cells(section: str, row: Row) -> dict[str, str]:
    """Heading to text. Every row of a section has the same headings."""
    if section == accuracy_study.NAME:
        return _accuracy_cells(row)
    times = row["microseconds"]

    def time(name: str, scale: float = 1.0) -> str:
        return format_figure(times.get(name), scale)

    if section in CASES:
        peaks = row["peak_bytes"]
        return {
            "case": section,
            "jaxgemm, ms": time("jaxgemm", 1e-3),
            "plain, ms": time("xla", 1e-3),
            "ratio": _optional(scores.ratio(row, ("xla",)), "{:.3f}x"),
            "jaxgemm, GiB": format_figure(peaks.get("jaxgemm"), 2**-30),
            "plain, GiB": format_figure(peaks.get("xla"), 2**-30),
            "difference": _optional(row["difference"], "{:.1%}"),
        }
    if section == quantize_study.NAME:
        shares = {x: quantize_study.share_of_copy(row, x) for x in ("jaxgemm", "xla")}
        return {
            "x": f"{row['size']} {row['dtype']}",
            "block": row["block"],
            "jaxgemm, us": time("jaxgemm"),
            "XLA, us": time("xla"),
            "jaxgemm, of copy": _optional(shares["jaxgemm"], "{:.2f}x"),
            "XLA, of copy": _optional(shares["xla"], "{:.2f}x"),
            "has a target": "yes" if row["has_target"] else "no",
            "kernel": row["kernel"],
        }
    is_ragged, is_conv = section in RAGGED_SECTIONS, section in CONV_SECTIONS
    heading = ConvProblem.size_heading if is_conv else "G x MxNxK" if is_ragged else "MxNxK"
    shown = {heading: label(row)}
    if section == "self-agreement":
        shown |= {"first, us": time("first"), "second, us": time("second")}
        return shown | {"difference": _optional(scores.disagreement(row), "{:.1%}")}
    if section == "first-call":
        return shown | {"jaxgemm, ms": time("jaxgemm", 1e-3), "XLA, ms": time("xla", 1e-3)}
    if section == "batch-invariant":
        slowdown = scores.invariance_slowdown(row)
        shown |= {"default, us": time("default"), "invariant, us": time("invariant")}
        cost = _optional(slowdown and slowdown - 1, "{:+.1%}")
        return shown | {"cost": cost, "kernel": row["kernel"]}
    if section == ZERO_POINTS:
        slowdown = scores.zero_point_slowdown(row)
        shown |= {"without, us": time("symmetric"), "with, us": time("jaxgemm")}
        cost = _optional(slowdown and slowdown - 1, "{:+.1%}")
        return shown | {"cost": cost, "kernel": row["kernel"]}
    if section == "regret":
        best = min(scores.kernel_times(row), key=times.get, default=_MISSING)
        shown |= {"a, b": ", ".join(row["problem"][x].partition(":")[2][:3] for x in "AB")}
        shown |= {"pick, us": time(row["kernel"]), "best, us": time(best)}
        shown |= {"regret": _optional(scores.regret(row), "{:.1%}")}
        return shown | {
            "vs XLA": _optional(scores.pick_against_xla(row), "{:.3f}x"),
            "pick": row["kernel"],
            "best": "the pick" if best == row["kernel"] else best,
        }

    suite, ours, floor = SUITES[section], times.get("jaxgemm"), row["floor_microseconds"]
    shown["jaxgemm, us"] = time("jaxgemm")
    shown |= {f"{PEER_NAMES[peer]}, us": time(peer) for peer in suite.shown_peers}
    shown["ratio"] = _optional(scores.ratio(row, suite.peers), "{:.3f}x")
    shown["TFLOP/s"] = _optional(ours and row["flops"] / ours / 1e6, "{:.0f}")
    if suite.is_quantized or is_ragged or is_conv:
        shown["GB/s"] = _optional(ours and row["bytes"] / ours / 1e3, "{:.0f}")
    shown["of floor"] = _optional(ours and floor and floor / ours, "{:.0%}")
    if is_ragged:
        shown["workspace, bytes"] = f"{row['workspace_bytes']:,}"
    shown["kernel"] = row["kernel"]
    return shown | ({"weights": row["weights"]} if "weights" in row else {})


def _accuracy_cells(row: Row) -> dict[str, str]:
    def errors(measure: str, heading: str) -> dict[str, str]:
        return {
            f"{side}, {heading}": _optional(row[measure].get(side.lower()), "{:.2e}")
            for side in ("jaxgemm", "XLA")
        }

    return {
        "mode": row["mode"],
        "inputs": row["inputs"],
        "K": str(row["k"]),
        **errors("rms", "RMS"),
        "ratio": _optional(scores.error_ratio(row), "{:.2f}x"),
        **errors("worst", "worst"),
        "kernel": row["kernels"].get("jaxgemm", _MISSING),
    }


def label(row: Row) -> str:
    """The size, the type if it is neither bf16 nor given with the weights, and any epilogue."""
    if row.get("operands"):
        return f"{row['size']} {row['operands']}"
    element = row["problem"]["A"].partition(":")[0]
    size = row["size"] + ("" if element == "bf16" or "weights" in row else f" {element}")
    return f"{size}, {row['epilogue']}" if "epilogue" in row else size


def _optional(value: float | None, template: str) -> str:
    return _MISSING if value is None else template.format(value)

"""Every benchmark by name, in the order of a whole run."""

from benchmarks.benchmark import Benchmark
from benchmarks.programs.steps import cases
from benchmarks.studies import accuracy, comparisons, einsums, programs, quantize, regret
from benchmarks.suites import conv, dense, fused, portable, precisions, quantized, ragged

BENCHMARKS: dict[str, Benchmark] = {
    benchmark.name: benchmark
    for benchmark in [
        *programs.CASES,
        einsums.study(),
        *(
            x
            for group in (dense, quantized, fused, precisions, ragged, conv, portable)
            for x in group.SUITES
        ),
        accuracy.STUDY,
        quantize.STUDY,
        *comparisons.STUDIES,
        regret.study(),
    ]
}

GROUPS = {
    group: [name for name, each in BENCHMARKS.items() if each.group == group]
    for group in dict.fromkeys(each.group for each in BENCHMARKS.values() if each.group)
}
GROUPS["models"] = [x.name for x in programs.CASES if x.program.build.__module__ == cases.__name__]

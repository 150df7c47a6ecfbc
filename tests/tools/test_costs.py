"""The sweep that times plans, and the fit of the cost models to it."""

import json
import re
import runpy
from random import Random
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxgemm
from benchmarks.studies.einsums import EinsumJob
from jaxgemm._base.devices import known_device
from jaxgemm._cli.invoke import invoke
from jaxgemm._route.fitted import CONSTANTS
from tools import fit, sweep
from tools.costs import regression, timings, versus_xla
from tools.costs.families import FAMILIES, LARGEST, candidates_of, draw_flags, problem_of
from tools.costs.sweeper import choose_plans

pytestmark = pytest.mark.usefixtures("native")


@pytest.fixture
def run(capsys):
    def run(command, *arguments):
        status = invoke(command, list(map(str, arguments)), "tool")
        return SimpleNamespace(exit_code=status, output="".join(capsys.readouterr()))

    return run


def constants_in(path):
    lines = re.findall(r'\{"(\w+)", "(\w+)", (.*)\},', path.read_text())
    return {f"{model}.{name}": float(value) for model, name, value in lines}


def write_sweep(path, card, families, count, truth):
    """As if the models, with these constants, were right but for noise and a few wild times."""
    device, rng, rows = known_device(card), Random(0), []
    facts = {fact: getattr(device, fact) for fact in timings.CARD_FACTS}
    timings.start(path, timings.Conditions(facts, 0, LARGEST, False, False), {})
    for family in families:
        for number in range(count):
            flags = draw_flags(family, 0, number)
            able = candidates_of(family, problem_of(flags), device)
            able = rng.sample(able, min(len(able), 12))
            times = {
                x.name: time * rng.lognormvariate(0, 0.005)
                for x, time in zip(able, regression.estimates(able, truth, True), strict=True)
            }
            if number % 4 == 0:  # never one that is held out
                times[able[0].name] *= 3
            rows.append(timings.Row(family, number, flags, times, {}, {}))
    timings.append(path, rows)


def test_the_build_has_the_constants_of_the_generated_file(native):
    assert fit.source_of(native.fitted_constants()) == fit.CONSTANTS_FILE.read_text()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_has_rivals_to_time_and_the_pick_comes_first(native, family):
    device, problem = known_device("H100"), problem_of(draw_flags(family, 0, 3))
    able = candidates_of(family, problem, device)
    times = regression.estimates(able, native.fitted_constants())
    estimates = dict(zip((x.name for x in able), times, strict=True))
    plans = choose_plans(estimates, 4, Random(0))
    assert len(set(plans)) == 4 and max(estimates[name] for name in plans) <= 2.5 * min(times)

    def explain(kernel):
        with jaxgemm.options(kernel=kernel):
            return jaxgemm.explain(problem.with_jaxgemm, *problem.input_shapes, device="H100")[0]

    assert explain(FAMILIES[family].kernels).kernel == plans[0].partition("@")[0]
    forced = explain(plans[-1])
    assert plans[-1].startswith(f"{forced.kernel}@{forced.split_k}x")
    assert f"an estimated {estimates[plans[-1]]:.1f} us" in forced.reason


def test_a_label_that_no_plan_has_is_refused():
    x = jax.ShapeDtypeStruct((256, 256), "bfloat16")
    with jaxgemm.options(kernel="*_direct_*@9x9"), pytest.raises(ValueError, match="no plan '9x9'"):
        jaxgemm.explain(jaxgemm.gemm, x, x, device="H100")


def test_trying_constants_leaves_the_planner_as_it_was(native):
    problem, present = problem_of("--m=8 --n=8 --k=8"), native.fitted_constants()
    able = candidates_of("tiny", problem, known_device("H100"))

    def reason():
        return jaxgemm.explain(problem.with_jaxgemm, *problem.input_shapes, device="H100")[0].reason

    before = reason()
    slower = regression.estimates(able, {name: 2 * value for name, value in present.items()})
    assert slower.min() > 1.5 * regression.estimates(able, present).min()
    assert reason() == before
    with pytest.raises(ValueError, match="there are 1 values for"):
        native.estimates(able, [1.0])


def test_a_sweep_continues_its_file(run, tmp_path):
    path = tmp_path / "sweep.jsonl"
    card = {fact: getattr(known_device("H100"), fact) for fact in timings.CARD_FACTS}
    timings.start(path, timings.Conditions(card, 0, 16, False, True), {})
    earlier = timings.Row("tiny", 0, "--m=1", {"a plan": 1.0}, {}, {})
    timings.append(path, [earlier])
    path.write_text(path.read_text() + '{"family": "gro')

    flags = "--on-cpu --workers=1 --largest=16 --plans=2 --problems=1 --family=tiny --family=odd"
    outcome = run(sweep.sweep, path, *flags.split(), "--against-xla")

    assert outcome.exit_code == 0 and "1 tiny, 1 odd" in outcome.output, outcome.output
    _, (first, second) = timings.read(path)
    assert first == earlier and second.flags == draw_flags("odd", 0, 0, 16)
    assert len(second.microseconds) == 2 and not second.failures
    assert second.versus.keys() == {"jaxgemm", "xla"}
    assert "timed on a CPU" in run(fit.fit, path, "--dry-run").output


@pytest.mark.parametrize("command", [sweep.sweep, fit.fit])
def test_another_file_is_refused_and_left_alone(run, tmp_path, command):
    path = tmp_path / "other.json"
    path.write_text(json.dumps({"sections": {}}))
    outcome = run(command, path)
    assert outcome.exit_code == 2 and "is not a file that tools.sweep wrote" in outcome.output
    assert json.loads(path.read_text()) == {"sections": {}}


@pytest.mark.parametrize(
    ("card", "families", "factors"),
    [
        ("H200", ["dense", "mixed"], {"wgmma.start": 1.5, "mixed.start": 0.7}),
        ("A100", ["portable"], {"portable_sm80.tensor_rate": 0.6, "portable_sm80.start": 1.5}),
    ],
)
def test_a_fit_finds_changed_constants_and_keeps_those_out_of_reach(
    native, run, tmp_path, card, families, factors
):
    present, path, output = native.fitted_constants(), tmp_path / "sweep", tmp_path / "fitted"
    truth = {name: value * factors.get(name, 1) for name, value in present.items()}
    write_sweep(path, card, families, 20, truth)

    outcome = run(fit.fit, path, "--output", output, "--pull=0.05")

    assert outcome.exit_code == 0, outcome.output
    fitted = constants_in(output)
    assert {x: fitted[x] for x in factors} == pytest.approx({x: truth[x] for x in factors}, rel=0.1)
    reached = ("wgmma", "registers", "mixed", "direct") if card == "H200" else "portable_sm80"
    assert all(fitted[name] == present[name] for name in present if not name.startswith(reached))
    before, after = map(float, re.search(r"all +\d+ +(\S+)% -> (\S+)%", outcome.output).groups())
    assert after < before / 3


def test_a_fit_moves_only_the_constants_that_it_is_asked_to(native, run, tmp_path):
    present, path, output = native.fitted_constants(), tmp_path / "sweep", tmp_path / "fitted"
    write_sweep(path, "H200", ["dense"], 4, present | {"wgmma.start": 2 * present["wgmma.start"]})

    assert run(fit.fit, path, "--output", output, "--only=wgmma.*_gap").exit_code == 0

    moved = {name for name, value in constants_in(output).items() if value != present[name]}
    assert moved and all(name.endswith("_gap") for name in moved)
    assert "--only=gap matches no constant" in run(fit.fit, path, "--only=gap", "--dry-run").output


@pytest.mark.parametrize("family", [name for name, x in FAMILIES.items() if x.sustains])
def test_a_sustained_sweep_draws_products_that_reach_the_power_limit(family):
    drawn = [problem_of(draw_flags(family, 0, number, sustained=True)) for number in range(5)]
    assert min(problem.flops for problem in drawn) >= 20e9


def test_the_routing_constants_are_written_as_they_are_read():
    assert versus_xla.source_of(CONSTANTS) == versus_xla.CONSTANTS_FILE.read_text()


def test_a_fit_of_routing_finds_changed_constants(native, run, tmp_path):
    """From a sweep of products alone, and from einsums between their neighbours."""
    truth = {**CONSTANTS, "xla_rate_16_bit": 2 * CONSTANTS["xla_rate_16_bit"], "call": 3.0}
    device, sweep_path, results = known_device("H200"), tmp_path / "sweep", tmp_path / "a.json"
    facts = {fact: getattr(device, fact) for fact in timings.CARD_FACTS}
    timings.start(sweep_path, timings.Conditions(facts, 0, LARGEST, False, False), {})
    for number in range(16):
        flags = draw_flags("dense", 0, number)
        (contest,) = versus_xla.contest_of(flags, device, 10, 1)
        times = {"jaxgemm": 10, "xla": contest.predicted_xla(truth)}
        timings.append(sweep_path, [timings.Row("dense", number, flags, {}, {}, times)])

    def write(rows):
        section = {"environment": {"device": "NVIDIA H200"}, "rows": rows}
        results.write_text(json.dumps({"sections": {"einsums": section}}))

    known = {"microseconds": {"taken": 1, "xla": 1}, "predicted": {"taken": {"taken": 1}}}
    drawn = (EinsumJob.drawn(seed).facts() | known for seed in range(60))
    write(rows := [row for row in drawn if row["dtype"] == "bf16"])
    for row, contest in zip(rows, versus_xla.contests_in(results), strict=True):
        ours, _, xla = contest.work.estimate(device, truth)
        row["microseconds"] = {"taken": ours + 20, "xla": xla + 20}  # so that none is hopeless
    write(rows)

    output = tmp_path / "fitted.py"
    outcome = run(fit.fit, "--routing", sweep_path, results, "--output", output, "--pull=0.01")

    assert outcome.exit_code == 0 and "taken, and slower than allowed" in outcome.output
    fitted = runpy.run_path(output)["CONSTANTS"]
    for name in ("xla_rate_16_bit", "call"):
        assert fitted[name] == pytest.approx(truth[name], rel=0.1)
    assert fitted["xla_rate_fp8"] == CONSTANTS["xla_rate_fp8"]


def test_regret_is_the_time_of_the_pick_over_the_best(native):
    able = candidates_of("tiny", problem_of("--m=8 --n=8 --k=8"), known_device("H100"))
    constants = native.fitted_constants()
    order = regression.estimates(able, constants).argsort()
    pick, middle, last = (able[i] for i in order[[0, len(able) // 2, -1]])
    samples = [
        regression.Sample([last, pick], np.array([2.0, 8.0]), [middle]),
        regression.Sample([last, middle], np.array([5.0, 3.0]), [pick]),
    ]
    assert regression.score(samples, constants)[1:] == pytest.approx((2, 4, 1))

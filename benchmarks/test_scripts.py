"""That the speed benchmarks run and count rightly, and that their shapes are sound. No time is judged."""

from dataclasses import replace
from itertools import product

import by_hand
import cases
import derivatives
import jobs
import mgh
import numpy as np
import pytest
import regret
import targets
import warm
import worth
from cold import Cells
from searches import circuit, formulas, markov, phylogeny

import gradrace as gr
from gradrace.runs.results import Cell
from gradrace.scenarios import SCENARIOS

SETS = cases.chosen(cases.parser(None).parse_args([]))
SHAPES = [case for title, shapes in SETS.items() if title != cases.RANKED for case in shapes]
LSE = cases.Case("lse", SCENARIOS["lse"].build)

OFF_BY_A_LITTLE = """
import gradrace as gr

def compile(graph, *, dtype, threads):
    f = gr.compile(graph, "c")
    return lambda x: (f(x)[0], f(x)[1] * (1 + 1e-8))
"""


@pytest.mark.parametrize("case", SHAPES, ids=lambda case: case.name)
@pytest.mark.parametrize("size", [1_000, 10_000])
def test_a_shape_has_its_size_and_live_slopes_that_engines_agree_on(case, size):
    workload = case.build(size, 0)
    graph, points = workload.trace(), warm.draw(workload, 8)
    assert graph.size == pytest.approx(size, rel=0.2)
    values, grads = gr.compile(graph, "c").batch(points)
    assert np.isfinite(grads).all()
    assert np.mean(grads != 0) > 0.9
    assert values[0] == pytest.approx(workload.fn(points[0]), rel=1e-10)
    ours = gr.compile(graph)
    warm.check(case.name, ours(points[0]), (values[0], grads[0]))
    warm.check(case.name, ours.batch(points), (values, grads))


@pytest.mark.parametrize("name", by_hand.ARGUMENTS)
def test_a_gradient_by_hand_is_ours(name):
    assert by_hand.eval_s(name, 1_000).keys() == {"ours", "by hand"}  # it exits if they differ


def test_a_cell_with_a_wrong_gradient_has_no_time(tmp_path):
    (engine := tmp_path / "off.py").write_text(OFF_BY_A_LITTLE)
    ours, wrong = Cells(seconds=0.01, repeats=1).graph(LSE, 100, "loop", ["rust-tuned", str(engine)])
    assert (ours.status, wrong.status) == ("ok", "wrong")
    assert ours.total_s == ours.compile_s + 10_000 * ours.eval_s
    assert np.isnan([targets.lead(ours, wrong), targets.lead(wrong, ours)]).all()


def test_a_stream_stops_early():
    (cell,) = Cells(seconds=0.01, repeats=1).stream("churn", 100, ["rust-tuned"])
    assert (cell.status, cell.graphs) == ("ok", 100)


@pytest.mark.parametrize(("isa", "goal"), [("avx512", "≥ 7"), ("avx2", "≥ 5.5")])
def test_the_rows_follow_from_the_cells(monkeypatch, isa, goal):
    monkeypatch.setenv("GRADRACE_ISA", isa)
    known = []
    for (name, lead), size, mode in product({"lse": 4, "garch": 9}.items(), targets.RANGE, warm.MODES):
        key = {"kind": "graph", "scenario": name, "size": size, "mode": mode, "dtype": "float64", "threads": 1}
        ours = Cell(**key, engine="rust-tuned", status="ok", evals=10_000, seed=0, compile_s=31, eval_s=1, total_s=1)
        known += [ours, replace(ours, engine="c", compile_s=1, eval_s=4, total_s=lead)]
        known += [replace(ours, engine=name, total_s=20 + i) for i, name in enumerate(targets.STRONGEST)]
    cells, sets = Cells(1, 1, known), cases.chosen(cases.parser(None).parse_args(["--only", "lse", "garch"]))

    def first(name):
        return next(targets.ROWS[name](cells, sets)).texts()[1:4]

    assert first("ranked") == [goal, "6.00", "no" if isa == "avx512" else "yes"]
    assert first("worst") == ["≥ 1.5", "4.00", "yes"]
    assert first("libraries") == ["≥ 15", "20.0", "yes"]
    assert first("repay") == ["≤ 25", "10.0", "yes"]
    assert ["`lse`", "10,000", "loop", "31,000", "1,000,000", "4.00", "20.0"] in targets.each(cells)


def test_the_scripts_run_on_shapes_from_another_file(tmp_path, monkeypatch, capsys):
    (file := tmp_path / "mine.py").write_text("import shapes\nSHAPES = {'valley': shapes.rosenbrock}")
    flags = ["--shapes", str(file), "--only", "valley"]
    monkeypatch.setattr(worth, "SIZE", 100)
    monkeypatch.setattr(targets, "SIZES", [100])
    worth.main(flags)
    assert "| `fold` |" in capsys.readouterr().out
    regret.main([*flags, "--sizes", "100", "--each"])
    assert "| `mine/valley` | 100 |" in capsys.readouterr().out
    assert targets.main(["--only", "lse", "--rows", "by-hand", "tracing", "tiny"]) == 0
    assert capsys.readouterr().out.count("≤") == 3


def test_the_derivatives_are_timed_at_each_size(capsys):
    derivatives.main(["--only", "lse", "--sizes", "200", "400"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()]
    assert [int(row[1]) for row in rows if row[0] == "| Arrowhead Hessian"] == pytest.approx([200, 400], rel=0.1)
    assert sum("`lse`" in row[-1] for row in rows) == 1


SMALL_JOBS = {
    "formulas": lambda: formulas.job(1),
    "circuit": lambda: circuit.job(layers=3, qubits=2, count=3),
    "trees": lambda: phylogeny.job(3, taxa=5, n_sites=30),
    "markov": lambda: markov.job(2, n_rows=50),
}


@pytest.mark.parametrize("name", SMALL_JOBS)
def test_the_ways_of_a_job_solve_one_problem(name):
    with np.errstate(all="ignore"):
        medians = [float(row[3]) for row in jobs.rows(SMALL_JOBS[name](), turns=1) if "pyoperon" not in row[0]]
    assert medians[1:] == pytest.approx([medians[0]] * max(2, len(medians) - 1), rel=1e-4)


def test_minimize_solves_what_scipy_does_and_owns_up_to_the_rest():
    ours, theirs = zip(*map(mgh.outcomes, mgh.PROBLEMS.values()), strict=True)
    assert [one.solved for one in ours] == [one.success for one in ours]
    assert sum(one.solved for one in ours) >= sum(one.solved for one in theirs)
    assert sum(one.evaluations for one in ours) <= 1.3 * sum(one.evaluations for one in theirs)

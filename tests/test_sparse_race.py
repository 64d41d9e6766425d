"""Cells of kind jacobian and hessian: their scenarios, their drivers, and their check."""

import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from racing import bench, cells, gradrace, refusal
from scipy.optimize import rosen, rosen_hess

import gradrace as gr
from gradrace import drivers
from gradrace.conformance import oracle
from gradrace.race import plan, sources, sparse_problem, suites
from gradrace.race.kinds import KINDS
from gradrace.race.options import Options
from gradrace.race.protocol import N_CHECKS, Outcome
from gradrace.race.runner import Race
from gradrace.runs.results import Cell
from gradrace.scenarios import HESSIANS, JACOBIANS, SCENARIOS

DERIVATIVES = [("jacobian", name) for name in JACOBIANS] + [("hessian", name) for name in HESSIANS]


def blank(kind, scenario, size=100, dtype="float64"):
    where = {"kind": kind, "scenario": scenario, "size": size, "mode": "loop", "dtype": dtype, "threads": 1}
    return Cell(**where, engine="e", status="skipped", evals=5)


def in_this_process(driver, kind, scenario, **where):
    cell, runs, told = blank(kind, scenario, **where), KINDS[kind](Options(seconds=0.01)), {}
    cell.samples = [runs.task(cell).perform(driver, told.update, math.inf)]
    runs.check(cell, [outcome := Outcome(**told)])
    return cell, outcome


def altered(*changes):
    """A driver with a form for each change to the right entries."""

    def forms(model, **options):
        (right,) = drivers.load("rust-tuned").forms(model, **options)
        for number, change in enumerate(changes):
            yield drivers.Form(right.call, lambda got, change=change: change(*right.entries(got)), f"form {number}")

    return SimpleNamespace(forms=forms)


def unchanged(*entries):
    return entries


@pytest.mark.parametrize("name", HESSIANS)
@pytest.mark.parametrize("size", [100, 1000, 10_000])
def test_a_scenario_has_the_size_asked_for(name, size):
    graphs = [HESSIANS[name].build(size, seed).trace() for seed in (0, 0)]
    assert graphs[0].size == pytest.approx(size, rel=0.2) and graphs[0] == graphs[1]
    assert bool(graphs[0].output_shape) == (name in JACOBIANS)


def test_the_residuals_are_those_of_ba():
    whole, parts = SCENARIOS["ba"].build(1000, 3), HESSIANS["ba-residuals"].build(930, 3)
    assert whole.shapes == parts.shapes
    assert np.sum(parts.fn(parts.centre) ** 2) == pytest.approx(whole.fn(whole.centre), rel=1e-14)


def test_the_rates_of_collocation_solve_the_cart_poles_equations_of_motion():
    workload, (angle, spin, force) = HESSIANS["collocation"].build(1, 0), (0.7, -1.3, 2.0)
    still = np.repeat([0.1, angle, 0.4, spin, force], 2)  # two equal knots, so the defects are the rates times a step
    speed, turning, cart, pole = workload.fn(still) / -workload.data["step"]
    assert (speed, turning) == pytest.approx((0.4, spin))
    assert 1.3 * cart + 0.15 * (pole * np.cos(angle) - spin**2 * np.sin(angle)) == pytest.approx(force)
    assert 0.5 * pole + cart * np.cos(angle) == pytest.approx(-9.81 * np.sin(angle))


def test_the_oracles_curvature_is_scipys_for_rosenbrock():
    workload = HESSIANS["rosenbrock"].build(100, 0)
    x, v = workload.centre, np.linspace(1, 2, len(workload.centre))
    assert workload.fn(x) == pytest.approx(rosen(x))
    assert oracle.curvature(workload.trace(), x, [1.0], v) == pytest.approx(rosen_hess(x) @ v, rel=1e-13)


def test_the_oracle_weights_every_output_even_one_that_comes_twice():
    graph = gr.trace(lambda x: np.stack([y := x[0] * x[1] ** 2, x[1], y]), 2)
    assert oracle.pullback(graph, [3, 5], [1, 10, 2]) == [75, 100]
    assert oracle.curvature(graph, [3, 5], [1, 10, 2], [1, 2]) == [60, 66]


@pytest.mark.parametrize("name", drivers.DRIVERS)
@pytest.mark.parametrize(("kind", "scenario"), DERIVATIVES)
@pytest.mark.parametrize("size", [1, 400])
def test_every_form_of_every_driver_is_right(name, kind, scenario, size):
    cell, outcome = in_this_process(drivers.load(name), kind, scenario, size=size)
    assert (cell.status, cell.reason) == ("ok", None) and cell.error < 1e-13
    assert len(outcome.checks) == N_CHECKS * len(set(outcome.forms))
    if name == "casadi":
        assert {form[:2] for form in cell.samples[0]["forms"]} == {"MX", "SX"}


def test_only_ours_runs_in_float32():
    cell, _ = in_this_process(drivers.load("rust-tuned"), "hessian", "collocation", dtype="float32")
    assert cell.status == "ok" and 1e-10 < cell.error < 1e-5
    for rival in ("casadi", "cppad"):
        with pytest.raises(gr.Unsupported, match="float64"):
            in_this_process(drivers.load(rival), "hessian", "collocation", dtype="float32")


@pytest.mark.parametrize(("kind", "scenario"), DERIVATIVES)
@pytest.mark.parametrize("fault", ["missing", "scaled", "in another row", "in another column", "nan"])
def test_one_bad_nonzero_is_wrong(kind, scenario, fault):
    def change(rows, columns, values):
        rows, columns, values = rows.copy(), columns.copy(), values.copy()
        k = np.argsort(np.abs(values))[len(values) // 2]
        if fault in ("in another row", "in another column"):
            place = rows if fault == "in another row" else columns
            place[k] = abs(place[k] - 1)
        else:
            values[k] *= {"missing": 0, "scaled": 1 + 1e-6, "nan": math.nan}[fault]
        return rows, columns, values

    cell, _ = in_this_process(altered(unchanged, change, unchanged), kind, scenario)
    assert cell.status == "wrong" and f"the {kind.capitalize()} from form 1 " in cell.reason


def test_half_a_hessian_is_wrong():
    def upper(rows, columns, values):
        return drivers.Entries(*(part[rows <= columns] for part in (rows, columns, values)))

    assert in_this_process(altered(upper), "hessian", "rosenbrock")[0].status == "wrong"
    assert in_this_process(altered(lambda *whole: upper(*whole).mirrored()), "hessian", "rosenbrock")[0].status == "ok"


def test_a_matrix_that_is_computed_once_is_wrong():
    def forms(model, **options):
        (right,), kept = drivers.load("rust-tuned").forms(model, **options), []
        yield right._replace(call=lambda x: kept.append(right.call(x)) or kept[0])

    cell, _ = in_this_process(SimpleNamespace(forms=forms), "jacobian", "collocation")
    assert cell.status == "wrong" and "in a timed call" in cell.reason


def test_answers_are_cached_for_each_derivative_and_no_task_needs_them(monkeypatch, tmp_path):
    def posed(hessian):
        return sparse_problem.SparseProblem("collocation", 100, 0, hessian)

    monkeypatch.setenv("GRADRACE_CACHE_DIR", str(tmp_path))
    first, second = posed(False).products, posed(True).products
    monkeypatch.delattr(oracle, "RULES")
    assert first == posed(False).products != posed(True).products == second
    assert KINDS["hessian"](Options(seconds=1, seed=9)).task(blank("hessian", "collocation")).model.hessian


def test_a_cell_shows_the_one_form_that_is_best_over_all_its_processes():
    def timed(compile_s, eval_s):
        return {"compile_s": compile_s, "first_s": eval_s, "evals": 5, "points": [2, 2], "eval_s": [eval_s] * 2}

    cell, quick = blank("hessian", "rosenbrock"), timed(10.0, 0.25)
    forms = [{"lean": timed(compile_s, 1.0), "quick": quick} for compile_s in (8.0, 1.0, 3.0)]
    cell.samples = [{"import_s": 1.0, **quick, "forms": own} for own in forms]
    KINDS["hessian"](Options()).measure(cell)
    assert (cell.engine_settings, cell.compile_s, cell.eval_s, cell.total_s) == ("lean", 4.0, 1.0, 9.0)
    assert cell.samples == [{"import_s": 1.0, **own["lean"], "forms": own} for own in forms]


@pytest.mark.parametrize("suite", ["smoke", "default"])
def test_a_scenario_alone_asks_for_each_of_its_derivatives(suite):
    keys = plan.cells(suites.load(suite), Options(scenarios=list(HESSIANS), sizes=[200]))
    expected = {(*derivative, name) for derivative in DERIVATIVES for name in drivers.DRIVERS}
    assert {(key.kind, key.scenario, key.engine) for key in keys} == expected and len(keys) == len(expected)


def test_there_is_no_batch_mode():
    race = Race(Options(scenarios=["rosenbrock"], engines=["cppad"], modes=["loop", "batch"]))
    assert [key.mode for key in race.keys] == ["loop"]


@pytest.mark.parametrize("flags", [("--engines", "c"), ("--kinds", "jacobian"), ("--kinds", "graph")])
def test_a_pair_that_does_not_exist_is_refused(flags, capsys, tmp_path):
    assert "no cell" in refusal(capsys, "bench", "--scenarios", "rosenbrock", *flags, "--out", tmp_path)


def test_a_drivers_files_are_among_its_engines(monkeypatch):
    monkeypatch.setattr(sources, "_summary", lambda files: {Path(*file.parts[-2:]).as_posix() for file in files})
    assert {"drivers/casadi.py", "drivers/casadi_models.py"} <= sources.of_built_in("casadi")
    assert "cppad/sparse.cpp" in sources.of_built_in("cppad")


def test_a_race_is_resumed_exported_and_compared(tmp_path):
    assert bench(tmp_path, ["rust-tuned"], "--scenarios", "rosenbrock").returncode == 0
    (first,) = cells(tmp_path)
    done = bench(tmp_path, ["rust-tuned"], "--scenarios", "rosenbrock,collocation", "--resume")
    assert done.returncode == 0, done.stderr
    kept, *added = cells(tmp_path)
    assert kept == first and [(cell["kind"], cell["status"]) for cell in added] == [
        ("jacobian", "ok"),
        ("hessian", "ok"),
    ]
    assert first["total_s"] == pytest.approx(first["compile_s"] + 20 * first["eval_s"])
    assert gradrace("export", tmp_path).stdout.count("\nhessian,") == 2
    assert "3 correct" in gradrace("compare", tmp_path, tmp_path).stdout

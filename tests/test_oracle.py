"""The oracle's derivatives against numerical differentiation, and its values against numpy's."""

import math
from random import Random

import pytest
from domains import inside
from hypothesis import given, settings
from hypothesis import strategies as st

import gradrace as gr
from gradrace.conformance import drawn, oracle
from gradrace.race.problem import Problem
from gradrace.scenarios import SCENARIOS
from gradrace.tracing.untraced import evaluate

mp = oracle.mp


@pytest.mark.parametrize("op", sorted(oracle.RULES.keys() - {"stop_gradient"}))
@pytest.mark.parametrize("point", [(0.3, 1.7, -0.4, 2.2), (2.5, -0.6, 0.9, 0.1)])
def test_each_rule(op, point):
    point = point[:2] if op == "pow" else inside(op, point)
    value, partials = oracle.RULES[op](*map(mp.mpf, point))
    assert float(value) == pytest.approx(evaluate(op, *point), rel=1e-14)
    for k, partial in enumerate(partials):
        numerical = mp.diff(lambda *x: oracle.RULES[op](*x)[0], point, [int(i == k) for i in range(len(point))])
        assert abs(partial - numerical) <= 1e-25 * max(1, abs(numerical))


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6))
def test_whole_graphs(seed):
    example = drawn.draw(Random(seed), max_ops=15, ops=[op for op in gr.OPS if op not in ("stop_gradient", "floor")])
    rules = {op: lambda *args, rule=rule: rule(*map(mp.mpf, args))[0] for op, rule in oracle.RULES.items()}
    rules["softmax"] = lambda *args: [1 / mp.fsum(mp.exp(mp.mpf(b) - a) for b in args) for a in args]
    n = len(example.x)
    numerical = [
        float(mp.diff(lambda *x: example.graph.interpret(rules, x), example.x, [int(i == k) for i in range(n)]))
        for k in range(n)
    ]
    assert oracle.evaluate(example.graph, example.x).grad == pytest.approx(numerical, rel=1e-14, abs=1e-20)


def test_a_saturated_softmax_keeps_its_tiny_gradient():
    graph = gr.trace(lambda x: 3 * gr.softmax(x)[0], 2)
    for gap in range(100, 120):
        slope = 3 * math.exp(-gap)
        assert oracle.evaluate(graph, [gap, 0]).grad == pytest.approx([slope, -slope], rel=1e-14, abs=0)


def test_answers_are_cached_and_a_damaged_cache_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADRACE_CACHE_DIR", str(tmp_path))
    problem = Problem(SCENARIOS["chain"].build(100, 0), 0)
    answers = problem.answers
    assert (problem.checks.astype("float32") == problem.checks).all()
    [path] = tmp_path.glob("oracle/*")
    with monkeypatch.context() as patch:
        patch.setattr(oracle, "evaluate", None)
        assert Problem(SCENARIOS["chain"].build(100, 0), 0).answers == answers
    path.write_text(path.read_text().replace('"value": ', '"value": 1'))
    assert Problem(SCENARIOS["chain"].build(100, 0), 0).answers == answers


@pytest.mark.parametrize(("exponent", "value", "slope"), [(1.3, 0, 0), (-1.3, math.inf, -math.inf)])
def test_a_power_of_zero_is_flat_in_its_exponent_only_where_it_is_finite(exponent, value, slope):
    answer = oracle.evaluate(gr.trace(lambda x: 0.0 ** x[0], 1), [exponent])
    assert (answer.value, answer.grad[0]) == (value, slope)

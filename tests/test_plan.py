"""How flags filter or replace a suite's axes."""

import pytest

from gradrace.compiled import loader
from gradrace.race import kinds, suites
from gradrace.race.options import Options
from gradrace.race.plan import cells
from gradrace.report.analysis import claims
from gradrace.scenarios import suite
from gradrace.scenarios.suite import Group, Suite

GROUPS = (
    Group(("c",), ("mlp", "ode"), (1, 2), ("loop", "batch")),
    Group(("torch",), ("mlp",), (1,)),
    Group(("torch", "numpy-hand"), ("mlp", "ode", "quadratic"), (1,), kind="tensor"),
    Group(("c",), ("churn",), (1,), kind="stream"),
)


def planned(**flags):
    keys = cells(Suite(GROUPS, 1, 1), Options(**flags))
    return [f"{key.kind} {key.engine} {key.scenario} {key.size} {key.mode}".removeprefix("graph ") for key in keys]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"sizes": [2], "modes": ["loop"]}, ["c mlp 2 loop", "c ode 2 loop"]),
        ({"sizes": [3], "modes": ["loop"]}, ["c mlp 3 loop", "torch mlp 3 loop", "c ode 3 loop"]),
        ({"scenarios": ["ode"], "sizes": [3]}, ["c ode 3 loop", "c ode 3 batch"]),
        ({"engines": ["torch"], "sizes": [2], "scenarios": ["ode"]}, ["torch ode 2 loop"]),
        ({"engines": ["rust"], "scenarios": ["ode"], "modes": ["batch"]}, ["rust ode 1 batch", "rust ode 2 batch"]),
        # All four make the product, and no cell of another kind.
        (
            {"engines": ["torch", "rust"], "scenarios": ["mlp"], "sizes": [1], "modes": ["loop"]},
            ["torch mlp 1 loop", "rust mlp 1 loop"],
        ),
        # Otherwise the suite's other kinds are filtered, and a tensor cell follows its graph's cells.
        ({"engines": ["torch"]}, ["torch mlp 1 loop", "tensor torch mlp 1 loop", "tensor torch quadratic 1 loop"]),
        ({"engines": ["numpy-hand"]}, ["tensor numpy-hand mlp 1 loop", "tensor numpy-hand quadratic 1 loop"]),
        ({"engines": ["torch"], "kinds": ["graph"]}, ["torch mlp 1 loop"]),
        # A kind that is asked for takes new values too.
        ({"kinds": ["tensor"], "scenarios": ["gmm", "ode"], "sizes": [5]}, ["tensor torch gmm 5 loop"]),
        ({"scenarios": ["churn"]}, ["stream c churn 1 loop"]),
        (
            {"scenarios": ["churn", "ode"], "engines": ["rust"], "sizes": [5]},
            ["rust ode 5 loop", "rust ode 5 batch", "stream rust churn 5 loop"],
        ),
        ({"kinds": ["stream"], "scenarios": ["ode"]}, []),
    ],
)
def test_flags(flags, expected):
    assert planned(**flags) == expected


def test_each_stream_has_its_own_size():
    keys = cells(suites.load("smoke"), Options(scenarios=["churn", "search"], engines=["c"]))
    assert [(key.kind, key.scenario, key.size) for key in keys] == [
        ("stream", "churn", 10_000),
        ("stream", "search", 100_000),
    ]


def test_a_kind_that_the_suite_lacks_comes_from_the_full_one():
    keys = cells(suites.load("smoke"), Options(scenarios=["bpr-training"]))
    assert {(key.engine, key.threads) for key in keys} == {(e, t) for e in ("rust-hogwild", "torch") for t in (1, 2)}


@pytest.mark.parametrize("name", ["smoke", "full"])
def test_a_suite_has_every_engine(name):
    keys = cells(suites.load(name), Options())
    assert {key.engine for key in keys if key.kind == "graph"} == set(loader.builtin_names())


def test_the_full_suite_has_everything():
    keys = cells(suites.load("full"), Options())
    assert {key.scenario for key in keys} == set(kinds.SCENARIOS)
    assert {key.engine for key in keys if key.kind != "graph"} >= set(kinds.ENTRANTS)


@pytest.mark.parametrize("name", suite.names())
def test_a_suite_misspells_no_name(name):
    chosen = suites.load(name)
    for group in chosen.groups:
        assert set(group.scenarios) <= set(kinds.KINDS[group.kind].scenarios)
        assert set(group.engines) <= set(kinds.KINDS[group.kind].entrants or loader.builtin_names())
    assert isinstance(chosen.conformance, bool) or set(chosen.conformance) <= set(loader.builtin_names())


def test_the_full_suite_has_every_cell_that_a_claim_needs():
    keys = cells(suites.load("full"), Options(suite="full"))
    assert [str(need) for need in claims.needs() if need.find(keys) is None] == []

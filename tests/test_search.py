"""The stream `search`: its moves, its graphs, and its cell in a race."""

import itertools

import numpy as np
import pytest
from racing import engine_file

from gradrace.race.options import Options
from gradrace.race.runner import Race
from gradrace.scenarios import SCENARIOS, STREAMS

SEARCH = STREAMS["search"]


def clades(joins):
    """The tips under each node. It fails unless the rows are one tree, with children before their parents."""
    n = len(joins) + 1
    loose = {tip: frozenset([tip]) for tip in range(n)}
    found = dict(loose)
    for node, left, right in joins.tolist():
        assert node not in found
        loose[node] = found[node] = loose.pop(left) | loose.pop(right)
    assert loose == {2 * n - 2: frozenset(range(n))} and set(found) == set(range(2 * n - 1))
    return set(found.values())


def within(tree, tips):
    return {clade & tips for clade in tree} - {frozenset()}


@pytest.mark.parametrize(("size", "seed"), [(1, 0), (1, 1), (5000, 2)])
def test_each_move_gives_a_new_tree_and_graph_of_the_same_data(size, seed):
    workloads = [SEARCH.build(size, seed, index) for index in range(SEARCH.graphs)]
    first, trees = workloads[0], [clades(workload.data["joins"]) for workload in workloads]
    tips = frozenset(range(len(first.data["tips"])))
    for workload in workloads:
        assert np.array_equal(workload.data["tips"], first.data["tips"])
        assert np.array_equal(workload.centre, first.centre) and workload.radius == first.radius

    unrooted = {frozenset(frozenset([clade, tips - clade]) for clade in tree) for tree in trees}
    graphs = [workload.trace() for workload in workloads]
    assert len(unrooted) == len(set(graphs)) == 200 and len({graph.size for graph in graphs}) == 1
    assert len({workload.fn(first.centre) for workload in workloads}) == 200

    for before, after in itertools.pairwise(trees):  # one subtree has moved, and neither it nor the rest has changed
        moved = (before & after) - {tips}
        assert any(all(within(before, part) == within(after, part) for part in (sub, tips - sub)) for sub in moved)


def test_it_starts_from_the_phylogeny_of_its_size_and_seed():
    start, last = SCENARIOS["phylogeny"].build(10_000, 4), SEARCH.build(10_000, 4, 199)
    assert np.array_equal(start.data["tips"], last.data["tips"]) and start.trace().size == last.trace().size
    assert SEARCH.build(10_000, 5, 199).trace() != last.trace() == SEARCH.build(10_000, 4, 199).trace()


def test_a_race_checks_each_tree_against_its_own_answer(tmp_path):
    stale = engine_file(tmp_path, "stale", "seen.append(graph)\ngraph = seen[min(len(seen), 199) - 1]", top="seen = []")
    run = Race(Options(engines=["rust-tuned", str(stale)], scenarios=["search"], sizes=[600]))
    sound, late = (run.run(key, []) for key in run.keys)
    assert (sound.kind, sound.status, sound.estimated) == ("stream", "ok", False)
    assert (sound.graphs, sound.evals_per_graph, sound.evals) == (200, 200, 40_000)
    assert sound.total_s == 200 / sound.graphs_per_s
    assert late.status == "wrong" and "graph 200" in late.reason

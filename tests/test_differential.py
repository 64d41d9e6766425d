"""The quick run of the differential tests, and proof that they can fail."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from differential import comparing
from differential.comparing import Tally, disagreement, draw

from gradrace import _rust
from gradrace.conformance.shrinking import smallest
from gradrace.engines._tuned import Tuned

PROGRAMS = 1500


@pytest.fixture(scope="module")
def run():
    tally, before = Tally(), Counter(_rust.census())
    faults = ((seed, how) for seed in range(PROGRAMS) if (how := disagreement(draw(seed), seed, tally)))
    return dict(islice(faults, 3)), tally, Counter(_rust.census()) - before


def test_no_program_disagrees(run):
    assert run[0] == {}, "nox -s differential -- --programs 1 --seed SEED shrinks one"


def test_few_numbers_are_excused(run):
    assert run[1].excused < run[1].numbers / 50


def test_every_rewrite_and_instruction_occurs(run):
    stages = ["simplify", "flow", "batch", "wide", "again", *["narrow"] * ("avx2" in _rust.ISAS)]
    assert [name for name in _rust.census() if name.split(":")[0] in stages and not run[2][name]] == []


@pytest.mark.parametrize("method", ["gradient", "gradients", "total", "values", "pullback", "jacobian"])
def test_a_small_error_in_any_method_is_found_and_shrunk(monkeypatch, method):
    def faulty(self, *args):
        results = getattr(Tuned, method)(self, *args)
        last = results[-1] if isinstance(results, tuple) else results
        last.flat[np.abs(last).argsort(axis=None)[:1]] *= 1 + 1e5 * np.finfo(last.dtype).eps
        return results

    monkeypatch.setattr(comparing, "Tuned", type("Faulty", (Tuned,), {method: faulty}))
    seed = next(seed for seed in range(40) if len(draw(seed).lines) > 2 and disagreement(draw(seed), seed))
    shrunk = smallest(draw(seed), lambda program: program.simpler(), lambda program: disagreement(program, seed), 60)
    assert len(shrunk.lines) == 1

"""The results file reads back whole, or is refused with its cause."""

import contextlib
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradrace.errors import InputError
from gradrace.runs import results

SAMPLE = Path(__file__).parent / "data" / "results-format-1.json"


def test_a_file_of_format_1_opens_whole(tmp_path):
    results.save(results.load(SAMPLE), tmp_path)
    saved = (tmp_path / "results.json").read_text().replace('"engines": {},\n', "")
    # Fields that came after the sample follow `auc`, and are null.
    assert re.sub(r'("auc": [^,]+, )("\w+": null, )*', r"\1", saved) == SAMPLE.read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_reads_the_same(tmp_path, encoding):
    (tmp_path / "results.json").write_text(SAMPLE.read_text(), encoding, newline="\r\n")
    assert results.load(tmp_path) == results.load(SAMPLE)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "truncated"),
        ("[]", "not a gradrace results file"),
        ('{"format": 99, "cells": []}', "upgrade"),
        ('{"format": 1, "cells": 3}', 'bad "cells"'),
        ('{"format": 1, "cells": [{}]}', 'cell 1 lacks "scenario"'),
        ('{"format": 1, "cells": [], "machine": {"cores": NaN}}', "NaN is not a finite"),
        ('{"format": 1, "cells": [], "machine": {"cores": 1e999}}', "1e999 is not a finite"),
        (SAMPLE.read_text().replace('"graph"', '"Graph"'), "unknown kind 'Graph'"),
        (SAMPLE.read_text().replace('"evals": 10000', '"evals": 0'), 'cell 1 has a bad "evals": 0'),
        (SAMPLE.read_text().replace('"timeout_s": 170', '"timeout_s": -0.5'), 'cell 1 has a bad "timeout_s": -0.5'),
        (SAMPLE.read_text().replace('"estimated": false', '"estimated": 0'), 'cell 1 has a bad "estimated": 0'),
        ('{"format": 1, "cells": [], "engines": {"\\ud800": {"spec": 3}}}', 'bad "engines"'),
        ('{"format": 1, "cells": [], "conformance": [null]}', 'bad "conformance"'),
        ("[" * 100_000, "not JSON"),
        ('{"format": ' + "1" * 5000 + "}", "not JSON"),
    ],
    ids=range(15),
)
def test_a_bad_file_is_refused(tmp_path, text, words):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(InputError, match=words):
        results.load(tmp_path)


@given(data=st.data(), value=st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.none()))
def test_an_altered_cell_is_refused_or_can_be_saved_again(tmp_path_factory, data, value):
    folder, document = tmp_path_factory.mktemp("altered"), json.loads(SAMPLE.read_text())
    field = data.draw(st.sampled_from(sorted(document["cells"][0])))
    document["cells"][0][field] = value
    (folder / "results.json").write_text(json.dumps(document))
    loaded = None
    with contextlib.suppress(InputError):
        loaded = results.load(folder)
    if loaded:
        results.save(loaded, folder)
        assert getattr(results.load(folder).cells[0], field) == value

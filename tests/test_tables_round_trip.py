"""Tables that pandas, numpy and the csv module write are read as they were written, or are refused."""

import csv
import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradrace.errors import InputError
from gradrace.tables import read_numbers, read_pairs

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

COLUMNS = [
    st.integers(-5000, 5000),
    st.integers(0, 2),
    st.integers(-(10**6), 10**6).map(lambda n: n / 100),
    st.floats(allow_nan=False, allow_infinity=False),
]
NAMES = [lambda k: "abcd"[k], "x{}".format, lambda k: f"länge {'abcd'[k]} (cm)", lambda k: f"Na; {'abcd'[k]}, wet"]
INDEXES = [range(6), [9, 4, 7, 1, 0, 3], [f"r{k}" for k in range(6)], pd.date_range("2024-01-01", periods=6, freq="h")]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table"


@st.composite
def frames(draw, columns=COLUMNS, narrowest=1):
    n, kinds = draw(st.integers(2, 6)), draw(st.lists(st.sampled_from(columns), min_size=narrowest, max_size=4))
    name, index = draw(st.sampled_from(NAMES)), draw(st.sampled_from(INDEXES))
    values = {name(k): draw(st.lists(kind, min_size=n, max_size=n)) for k, kind in enumerate(kinds)}
    return pd.DataFrame(values, index=index[:n])


def assert_read(file, values):
    for width in (None, values.shape[1]):
        assert read_numbers(str(file), width).values.tolist() == np.asarray(values, float).tolist()


@seeded
@given(
    frames(narrowest=2),
    st.sampled_from([",.", ";.", ";,", "\t.", "|.", " ."]),
    st.booleans(),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_to_csv(file, frame, marks, index, quoting, ending, encoding):
    text = frame.to_csv(sep=marks[0], decimal=marks[1], index=index, quoting=quoting, lineterminator=ending)
    file.write_bytes(text.encode(encoding))
    assert_read(file, frame)


@seeded
@given(frames(COLUMNS[:3]), st.booleans())
def test_to_string(file, frame, index):
    file.write_text(frame.to_string(index=index, float_format="{:.2f}".format), "utf-8")
    assert_read(file, frame)


@seeded
@given(frames(), st.sampled_from([" ", ",", ", ", ";", "\t", "\t\t"]), st.sampled_from(["", "Saved; by me, today"]))
def test_savetxt(file, frame, delimiter, header):
    np.savetxt(file, frame.to_numpy(float), delimiter=delimiter, header=header)
    assert_read(file, frame)


@seeded
@given(frames(narrowest=2), st.booleans())
def test_a_numbered_header_is_never_a_row(file, frame, index):
    frame.set_axis(range(frame.shape[1]), axis=1).to_csv(file, index=index)
    try:
        assert_read(file, frame)
    except InputError as error:
        assert not index and "may be a header or data" in str(error)


@seeded
@given(
    frames(),
    st.sampled_from(",;\t"),
    st.booleans(),
    st.sampled_from(["", "?", "-", "NA", "nan", "#N/A", "<0.01", "5%", "$5", "(3)", "2 kg", "1 234,5", "missing"]),
    st.data(),
)
def test_a_bad_value_is_refused_wherever_it_is(file, frame, delimiter, index, bad, data):
    frame = frame.astype(object)
    columns = data.draw(st.lists(st.integers(0, frame.shape[1] - 1), min_size=1, unique=True))
    frame.iloc[data.draw(st.integers(0, len(frame) - 2)), columns] = bad
    frame.to_csv(file, sep=delimiter, index=index, quoting=csv.QUOTE_ALL if frame.shape[1] == 1 else 0)
    for width in (None, frame.shape[1], frame.shape[1] - len(columns) or None):
        with pytest.raises(InputError, match="line"):
            read_numbers(str(file), width)


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=2, max_size=12),
    st.lists(st.sampled_from(["{}", "u{}", "#{}", "Smith, {}", 'The "{}"', "a;b|{}", "é {}"]), min_size=2, max_size=2),
    st.sampled_from(",;\t|"),
    st.permutations(["user", "item", "rating"]),
)
def test_ratings(file, pairs, forms, delimiter, order):
    writer = csv.DictWriter(text := io.StringIO(), order, delimiter=delimiter)
    writer.writeheader()
    writer.writerows({"user": forms[0].format(u), "item": forms[1].format(i), "rating": 3.5} for u, i in pairs)
    file.write_bytes(text.getvalue().encode())
    found = read_pairs(str(file))
    users, items = (np.unique(column, return_inverse=True)[1].tolist() for column in zip(*pairs, strict=True))
    assert (found.users.tolist(), found.items.tolist()) == (users, items)


@settings(seeded, max_examples=500)
@given(st.lists(st.sampled_from([*'\n\n\n,,;\t "#|-.012a', "1.5", "::", "NA", "user", "item"]), max_size=25))
def test_any_text_is_read_or_refused(file, pieces):
    file.write_text("".join(pieces))
    with suppress(InputError):
        values = read_numbers(str(file)).values
        assert values.size and np.isfinite(values).all()
    with suppress(InputError):
        found = read_pairs(str(file))
        assert len(found.users) == len(found.items) > 0

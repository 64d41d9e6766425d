"""What a first call cannot show: integers that wrap round at another point, and NaNs that come with other data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gradrace as gr

LABELS = np.uint8([1, 1, 0])
UP, MIXED = np.array([1.5, 2.5, 3.5]), np.array([-1.5, -2.5, 3.5])


def function(code):
    return eval(f"lambda x, y: x * ({code})", {"np": np, "pd": pd, "LABELS": LABELS})


@pytest.mark.parametrize(
    ("code", "y"),
    [
        ("(x > 0) - y", LABELS),
        ("(x > 0) - LABELS", 0),
        ("(x[0] > 0) - LABELS[0]", 0),
        ("(x < 0) * y + y", np.int8([100, 1, 1])),
        ("(x < 0) @ y", np.int8([100, 100, 1])),
        ("np.where(x < 0, y, 1) ** 2", np.int16([200, 1, 1])),
        ("abs(np.where(x < 0, y, 1))", np.int8([-128, 1, 1])),
        ("-np.maximum(x < 0, y)", np.uint8([0, 0, 0])),
        ("(x < 0) * y * y", np.array([2**40, 1, 1])),
        ("np.where(x > 0, np.ones_like(y), np.zeros_like(y)) - y", LABELS),
        ("np.where(x > 0, np.ones_like(y), np.zeros_like(y)) - 1", LABELS),
        ("np.concatenate([x[:2] > 0, y[2:]]) - y", LABELS),
        ("(x > 0) * y % 2 - y", LABELS),
        ("(x < 0) * y // 2 * 3", np.uint8([10, 200, 4])),
    ],
)
def test_integers_are_refused_just_where_they_wrap_round(code, y):
    f = gr.value_and_grad(fn := function(code))
    assert f.value(UP, y).tolist() == fn(UP, y).tolist()
    with pytest.raises(TypeError, match="wrap round"):
        f.value(MIXED, y)
    total = gr.value_and_grad(lambda x, y: np.sum(fn(x, y)))
    with pytest.raises(TypeError, match="wrap round"):
        total.batch(np.array([UP, UP, MIXED, UP]), y, rows=0)


def test_a_condition_is_taken_as_it_is_at_zero():
    f = gr.value_and_grad(lambda x, y: np.sum((1 + x) * ((x > 0) - y)))
    assert f(UP, LABELS)[0] == 4.5
    with pytest.raises(TypeError, match="wrap round"):
        f(np.zeros(3), LABELS)


@pytest.mark.parametrize(
    "code",
    [
        "np.cumsum(y * (x > 0))",
        "np.prod(np.where(x > 0, y, 1))",
        "np.linalg.norm(y * (x > 0))",
        "(x > 0) * y - np.int64(300)",
        "(x > 0) * y * np.full(3, 100)",
        "y * (x > 0) + y[::-1] * (x <= 0)",
        "np.sum(y * (x > 0)) - np.sum(y * (x > 2))",
    ],
)
def test_integers_that_only_seem_to_wrap_round_are_right(code):
    f, y = gr.value_and_grad(fn := function(code)), np.uint8([200, 150, 100])
    for x in (UP, MIXED):
        assert f.value(x, y) == pytest.approx(fn(x, y), rel=1e-15)


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_labels_that_cannot_wrap_round_need_no_untraced_run(dtype, monkeypatch):
    f = gr.value_and_grad(function("np.mean(np.abs((x > 0) - y)) + np.sum(np.where(x > 0, 1, -1) * y)"))
    f.value(UP, LABELS.astype(dtype))
    monkeypatch.setattr("gradrace.function.trace.Comparison", None)
    assert f.value(MIXED, np.array([0, 3, 1], dtype)).tolist() == (-MIXED).tolist()


@settings(max_examples=150)
@given(st.data())
def test_drawn_integer_arithmetic_on_conditions_is_right_at_every_point(data):
    leaves = ["y", "y[::-1]", "(x > 0)", "(x < 2)", "np.where(x > 2, y, np.ones_like(y))", "2"]
    forms = ["({} + {})", "({} - {})", "({} * {})", "np.maximum({}, {})", "abs({} - {})", "np.dot({} * y, {} * y)"]

    def joined(inner):
        return st.builds(str.format, st.sampled_from(forms), inner, inner)

    f = gr.value_and_grad(fn := function(data.draw(st.recursive(st.sampled_from(leaves), joined, max_leaves=4))))
    dtype = data.draw(st.sampled_from([np.uint8, np.int8, np.int64]))
    for x in (UP, MIXED, -MIXED):
        y = np.array(data.draw(st.lists(st.sampled_from([0, 1, 2, 12, 100]), min_size=3, max_size=3)), dtype)
        try:
            expected, unwrapped = fn(x, y), fn(x, y.astype(int))
        except (TypeError, OverflowError):  # numpy does not subtract booleans
            continue
        try:
            assert f.value(x, y).tolist() == expected.tolist()
        except TypeError:
            assert expected.tolist() != unwrapped.tolist()


@pytest.mark.parametrize(
    "code",
    [
        "pd.Series(y).count()",
        "pd.Series(y).sum()",
        "len(pd.Series(y).dropna())",
        "pd.isna(pd.Series(y)).sum()",
        "pd.DataFrame({'a': y}).isna().to_numpy().sum()",
    ],
)
def test_a_later_nan_is_not_overlooked_by_pandas(code):
    f = gr.value_and_grad(fn := function(code))
    assert f.value(UP, UP).tolist() == fn(UP, UP).tolist()
    with pytest.raises(TypeError, match="missing values"):
        f.value(UP, np.array([1, np.nan, 3]))


@pytest.mark.parametrize("row", range(4))
def test_a_row_that_wraps_round_is_found_beside_data_that_all_rows_share(row):
    f, shared, k = gr.value_and_grad(lambda x, s, k: x[0] * (k - s[0])), np.uint8([5, 0, 0]), np.full(4, 9, np.uint8)
    assert f.batch([1.0], shared, k, rows=[2])[0].tolist() == [4.0] * 4
    k[row] = 2
    with pytest.raises(TypeError, match="wrap round"):
        f.batch([1.0], shared, k, rows=[2])

"""What an engine says that it chose for a graph, from its kernel to the report."""

import pytest
from racing import bench, cells

import gradrace as gr

LAZY = """
import gradrace as gr

def compile(graph, *, dtype, threads):
    f = gr.compile(graph, "rust", dtype)

    def kernel(x):
        kernel.settings = "<i>tiles</i> from " + __file__
        return f(x)

    return kernel
"""


def test_settings_chosen_in_the_first_call_reach_the_cell_and_the_report(tmp_path):
    (path := tmp_path / "lazy.py").write_text(LAZY)
    bench(out := tmp_path / "out", [path], report=True)
    assert [cell["engine_settings"] for cell in cells(out)] == ["<i>tiles</i> from lazy.py"]
    page = (out / "report.html").read_text()
    assert "(settings: &lt;i&gt;tiles" in page and "Engine settings" in page and "<i>tiles" not in page


@pytest.mark.parametrize("told", ["None", "{'tiles': 4}", "print"])
def test_only_a_string_counts_as_settings(tmp_path, told):
    (path := tmp_path / "other.py").write_text(LAZY.replace('"<i>tiles</i> from " + __file__', told))
    f = gr.compile(gr.trace(lambda x: x[0] * x[1], 2), path)
    assert f([2.0, 3.0])[0] == 6 and f.settings is None

"""The text of each stage of `rust-tuned`'s compile, and the example of docs/speed.md."""

import re
from pathlib import Path

import numpy as np
import pytest

import gradrace as gr
from gradrace import _rust
from gradrace.engines.rust_tuned import stages

PAGE = (Path(__file__).parent.parent / "docs" / "speed.md").read_text()
BLOCKS = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)
#: What is switched off for each of the page's listings.
OFF = {"tape": "", "simplified": "", "flow": "", "batch": "packed", "narrow": "", "wide": "choose"}
needs_avx2 = pytest.mark.skipif("avx2" not in _rust.ISAS, reason="machine code needs AVX2")


@pytest.mark.parametrize(("stage", "block"), list(zip(OFF, BLOCKS, strict=True)), ids=OFF)
def test_the_page_on_speed_shows_what_its_example_prints(stage, block, monkeypatch, capsys):
    if "avx2" in _rust.ISAS:
        monkeypatch.setenv("GRADRACE_ISA", "avx2")
    elif stage in ("narrow", "wide"):
        pytest.skip("the page shows the code for AVX2")
    monkeypatch.setenv("GRADRACE_OFF", OFF[stage])
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0], {})
    assert re.search("[^#]+".join(map(re.escape, block.split("...\n"))), capsys.readouterr().out)


@pytest.mark.parametrize("isa", _rust.ISAS)
@pytest.mark.parametrize("off", ["choose", "wide", "wide,jit,packed"])
def test_data_constants_and_several_outputs_are_shown(isa, off, monkeypatch):
    monkeypatch.setenv("GRADRACE_ISA", isa)
    monkeypatch.setenv("GRADRACE_OFF", off)
    texts = stages(gr.trace(lambda x, data: [gr.maximum(x[0], 2.5), x[1] / data[0]], 2, 1), "float32")
    assert texts["tape"].splitlines() == ["v4 = maximum(x0, 2.5)", "v5 = div(x1, d0)", "return v4, v5"]
    for stage in ("flow", "batch", "loop"):
        assert all(word in texts[stage] for word in ("2.5", "div", "max"))
        assert len(texts[stage].rpartition("return")[2].split()) == 4


@needs_avx2
@pytest.mark.parametrize("running", [False, True], ids=["np.sum", "+="])
@pytest.mark.parametrize(("feedback", "off", "waits"), [(0, "", True), (0, "defer", False), (0.1, "", False)])
def test_the_logarithms_beside_a_recurrence_share_vectors_unless_it_needs_them(
    running, feedback, off, waits, monkeypatch
):
    def loss(x):
        variance, terms = x[0], []
        for shock in np.linspace(1, 2, 200):
            terms.append(np.log(variance))
            variance = x[1] * shock + x[2] * variance + (feedback * terms[-1] if feedback else 0)
        return sum(terms) if running else np.sum(terms)

    monkeypatch.setenv("GRADRACE_OFF", off)
    listing = stages(gr.trace(loss, 3))["loop"]
    assert "narrow:" in listing
    assert listing.count("call log") < 20 if waits else listing.count("call log") == 200


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="expected a Graph"):
        stages(np.sum)
    with pytest.raises(ValueError, match="float16"):
        stages(gr.trace(np.sum, 2), "float16")

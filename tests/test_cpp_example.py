"""The engine in examples/cpp is right, and its reader refuses whatever it cannot run."""

import os
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import gradrace as gr
from gradrace.cli import main
from gradrace.compiled import loader
from gradrace.graph.ops import CORE_OPS

FOLDER = Path(__file__).parent.parent / "examples" / "cpp"
COMPILER = os.environ.get("CXX") or "c++"

pytestmark = pytest.mark.skipif(not shutil.which(COMPILER.split()[0]), reason="there is no C++ compiler")


@pytest.fixture(scope="module")
def engine():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXX", f"{COMPILER} -Wall -Wextra -Werror")
        loader.set_up(loaded := loader.load(FOLDER / "engine.py"))
    return loaded


def test_it_passes_the_check(capsys):
    assert main(["check", str(FOLDER / "engine.py"), "--dtype", "float64", "--strict"]) == 0
    assert "declines" not in capsys.readouterr().out


def test_further_ops_reach_it_decomposed(engine, tmp_path):
    graph, x = gr.trace(lambda x: np.tan(x[0]) * np.max(x), 2), np.array([0.5, 2.0])
    assert gr.compile(graph, engine)(x)[1] == pytest.approx([2 / np.cos(0.5) ** 2, np.tan(0.5)])
    graph.save(tmp_path / "whole.graph")
    with pytest.raises(ValueError, match="decompose"):
        engine.read(tmp_path / "whole.graph")


def file(ops=("mul",), offsets=(0, 2), operands=(0, 1), outputs=(2,), n_inputs=2):
    counts = [1, n_inputs, 0, 0, len(ops), len(operands), len(outputs), 0]
    words = [struct.pack(f"<{len(part)}I", *part) for part in (counts, offsets, operands, outputs, ())]
    parts = [b"\x89GRAPH\r\n" + words[0], b"", bytes(map(CORE_OPS.index, ops)), *words[1:]]
    return b"".join(part + struct.pack("<I", zlib.crc32(part)) for part in parts)


def test_a_damaged_or_invalid_file_is_refused(engine, tmp_path):
    (path := tmp_path / "one.graph").write_bytes(good := file())
    engine.read(path)
    bad = [good[:n] for n in range(len(good))] + [good + b"\0"]
    bad += [good[:k] + bytes([good[k] ^ 1]) + good[k + 1 :] for k in range(len(good))]
    bad += [file(operands=(0, 2)), file(outputs=(3,)), file(outputs=()), file(ops=["neg"]), file(offsets=(1, 2))]
    bad += [file(["sum", "sum"], (0, 9, 2)), file(["sum", "sum"], (0, 0, 2)), file(["dot"], (0, 1), (0,))]
    for contents in [*bad, file(n_inputs=2**32 - 1)]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"one\.graph: "):
            engine.read(path)

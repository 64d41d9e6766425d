"""Running the command line from tests."""

import json
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

COMMAND = [sys.executable, "-P", "-m", "gradrace"]
#: Drawing the report takes most of a quick race's time, so a test that reads only the results does without.
WITHOUT_REPORT = "from gradrace import cli; cli.bench.publish = lambda *_: None; raise SystemExit(cli.main())"
QUICK = ["--scenarios", "random", "--sizes", "100", "--modes", "loop", "--evals", "20", "--no-conformance"]
QUICK += ["--repeats", "1"]


def gradrace(*args, report=True, first="", **options):
    """`first` is Python to run before a race without a report."""
    command = COMMAND if report else [sys.executable, "-P", "-c", f"{first}\n{WITHOUT_REPORT}"]
    return subprocess.run([*command, *map(str, args)], capture_output=True, text=True, **options)


def bench(folder, engines, *args, report=False, **options):
    """A quick race. Later arguments override those of QUICK."""
    flags = [*QUICK, "--out", folder, "--engines", ",".join(map(str, engines)), *args]
    return gradrace("bench", *flags, report=report, **options)


def cells(folder):
    def refuse(constant):
        raise ValueError(f"{constant} is not strict JSON")

    return json.loads((folder / "results.json").read_text(), parse_constant=refuse)["cells"]


def statuses(folder):
    return {cell["engine"]: cell["status"] for cell in cells(folder)}


def scripts(output):
    """The Python that a race advises in the terminal."""
    return [textwrap.dedent(block) for block in re.findall(r"^    import .*\n(?:    .*\n)+", output, re.MULTILINE)]


def executed(script):
    """Its names, once it has run as a user's script in the current folder would."""
    known = set(sys.modules)
    with mock.patch.object(sys, "path", [str(Path.cwd()), *sys.path]):
        exec(script, names := {})
    for name in sys.modules.keys() - known:
        if Path(getattr(sys.modules[name], "__file__", None) or "/").is_relative_to(Path.cwd()):
            del sys.modules[name]
    return names


def engine_file(folder, name, compile_body, top=""):
    """An engine whose `compile` runs `compile_body`, and then works as `rust` does."""
    path = folder / f"{name}.py"
    body = textwrap.indent(textwrap.dedent(compile_body), "    ")
    path.write_text(
        f"import os, subprocess, sys, time\nimport gradrace as gr\n{top}\n"
        f"def compile(graph, *, dtype, threads):\n{body}\n    return gr.compile(graph, 'rust', dtype)\n"
    )
    return path


def mutant(folder, fault):
    return Path(shutil.copy(Path(__file__).with_name("mutant.py"), folder / f"{fault}.py"))


def assert_refused(done, *words):
    """Exit 2, and one line that has the words."""
    assert done.returncode == 2, done.stderr
    assert len(done.stderr.splitlines()) == 1, done.stderr
    assert all(word in done.stderr for word in words), done.stderr


def refusal(capsys, *args):
    """The one line with which the command line refuses, run in this process."""
    from gradrace.cli import main

    assert main([*map(str, args)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line

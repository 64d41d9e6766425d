"""The manual's recipe and the steps of action.yml, run as GitHub would on a scratch repository's pull request.

A budget of 0.1 s gives each cell one pair, which judges no time. The cache always has a wheel, so no Rust is built.
"""

import json
import os
import re
import shlex
import site
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from racing import refusal
from test_docs import ROOT, snippets
from test_revisions import contents

from gradrace.cli import action, main
from gradrace.gate import sides
from gradrace.gate.contests import Plan
from gradrace.gate.repository import Repository

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
(RECIPE,) = snippets(ROOT / "docs" / "gate.md", "yaml")
QUICK = "--scenarios random --sizes 100 --modes loop --evals 20 --budget 0.1"

ENGINE = """
import gradrace as gr
from neighbour import SCALE

def compile(graph, *, dtype, threads):
    f = gr.compile(graph, "rust", dtype)
    return lambda x: (f(x)[0], f(x)[1] * SCALE)
"""
NATIVE_ENGINE = ENGINE.replace(
    "from neighbour import SCALE",
    "import ctypes, dependency\n"
    "SCALE = dependency.SCALE * ctypes.c_double.in_dll(ctypes.CDLL(__file__[:-2] + 'lib'), 'scale').value",
)
#: It compiles C, and asks git for the version, as setuptools-scm does.
BACKEND = """
import pathlib, subprocess, tomllib, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
    subprocess.run(["git", "describe", "--always", "--dirty"], check=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "mine.lib", "scale.c"], check=True)
    needs = "".join(f"Requires-Dist: {need}\\n" for need in project["dependencies"])
    points = "".join(f"{name} = {target}\\n" for name, target in project["entry-points"]["gradrace.engines"].items())
    with zipfile.ZipFile(f"{folder}/mine-1-py3-none-any.whl", "w") as wheel:
        wheel.write("mine.py")
        wheel.write("mine.lib")
        wheel.writestr("mine-1.dist-info/METADATA", f"Metadata-Version: 2.1\\nName: mine\\nVersion: 1\\n{needs}")
        wheel.writestr("mine-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("mine-1.dist-info/entry_points.txt", f"[gradrace.engines]\\n{points}")
        wheel.writestr("mine-1.dist-info/RECORD", "")
    return "mine-1-py3-none-any.whl"
"""
FILE = {"engine.py": ENGINE, "neighbour.py": "SCALE = 1"}


def package(folder=".", name="mine", scale=1, dependency=1):
    pyproject = f"""
        build-system = {{ requires = [], build-backend = "backend", backend-path = ["."] }}
        [project]
        name = "mine"
        dynamic = ["version"]
        dependencies = ["gradrace", "gradrace @ git+file:///absent", "dependency=={dependency}"]
        entry-points."gradrace.engines".{name} = "mine"
    """
    files = {"pyproject.toml": pyproject, "backend.py": BACKEND, "mine.py": NATIVE_ENGINE}
    return {f"{folder}/{file}": text for file, text in (files | {"scale.c": f"double scale = {scale};"}).items()}


def wheel(folder, name, version, files):
    folder.mkdir(exist_ok=True)
    about = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n", "RECORD": ""}
    about["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in (files | {f"{name}-{version}.dist-info/{key}": about[key] for key in about}).items():
            archive.writestr(path, text)


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    """All that uv can install. The dependency's version 2 is wrong, and the gradrace is a stranger's."""
    wheel(tmp_path / "index", "gradrace", 99, {"gradrace.py": "raise SystemExit('a stranger')"})
    for version in (1, 2):
        wheel(tmp_path / "index", "dependency", version, {"dependency.py": f"SCALE = {version}"})
    (tmp_path / "uv.toml").write_text(f"no-index = true\nno-cache = true\nfind-links = ['{tmp_path / 'index'}']")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # so that it is put back after a gate in this process


def git(folder, *args):
    settings = ["user.name=Test", "user.email=test@example.invalid", "commit.gpgsign=no", "protocol.file.allow=always"]
    return Repository(folder).git(*(word for setting in settings for word in ("-c", setting)), *args).strip()


def commit(folder, files):
    """A text of None deletes its file."""
    if not folder.exists():
        folder.mkdir()
        git(folder, "init", "--initial-branch=main")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink() if text is None else (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", "a change")
    return git(folder, "rev-parse", "HEAD")


def pull_request(folder, before, change):
    """Checked out as actions/checkout does: the trial merge alone, with no parent. Main has moved since the event."""
    origin, workspace = folder / "origin", folder / "a workspace"
    stale = commit(origin, before)
    git(origin, "switch", "-c", "feature")
    commit(origin, change)
    head = commit(origin, {"notes": "a later commit"})
    git(origin, "switch", "main")
    base = commit(origin, {"news": "another pull request"})
    git(origin, "switch", "-c", "merge")
    git(origin, "merge", "--no-ff", "--no-edit", "feature")
    git(folder, "clone", "--depth=1", origin.as_uri(), workspace)
    event = {"pull_request": {"base": {"sha": stale}, "head": {"sha": head}}}
    return SimpleNamespace(workspace=workspace, event=event, base=base, stale=stale, head=head)


def github(folder, event, name="pull_request"):
    """The variables of a step."""
    (folder / "runner temp").mkdir(exist_ok=True)
    (folder / "event.json").write_text(json.dumps(event))
    paths = {"RUNNER_TEMP": "runner temp", "GITHUB_EVENT_PATH": "event.json"}
    paths |= {"GITHUB_STEP_SUMMARY": "summary.md", "GITHUB_OUTPUT": "output"}
    return {"GITHUB_EVENT_NAME": name} | {variable: str(folder / path) for variable, path in paths.items()}


def run_recipe(folder, pull, inputs=None):
    """`inputs` replace the recipe's own. Only the steps that use GitHub's actions are stood in for."""
    (job,) = yaml.safe_load(RECIPE)["jobs"].values()
    checkout, ours = job["steps"]
    assert checkout == {"uses": "actions/checkout@v5"} and ours["uses"].startswith("OWNER/gradrace@")
    given = (inputs or ours["with"]) | {"flags": QUICK}
    assert given.keys() <= ACTION["inputs"].keys()
    context = {f"inputs.{name}": given.get(name, about.get("default", "")) for name, about in ACTION["inputs"].items()}
    (path := folder / "the action").symlink_to(ROOT)
    variables = os.environ | github(folder, pull.event) | {"GITHUB_ACTION_PATH": str(path), "PIP_NO_INDEX": "1"}

    def expand(text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: context[found[1]], text)

    before, branches = contents(pull.workspace), git(pull.workspace, "show-ref", "--head")
    for step in ACTION["runs"]["steps"]:
        if "if" in step:
            name, value = re.fullmatch(r"(\S+) != '(.*)'", step["if"]).groups()
            if context[name] == value:
                continue
        if "run" in step:
            (folder / "step.sh").write_text(step["run"])
            (folder / "output").write_text("")
            done = subprocess.run(
                [step["shell"], "--noprofile", "--norc", "-eo", "pipefail", folder / "step.sh"],
                cwd=pull.workspace / expand(step.get("working-directory", ".")),
                env=variables | {name: expand(value) for name, value in step.get("env", {}).items()},
                capture_output=True,
                text=True,
            )
            assert step["id"] == "gate" or done.returncode == 0, done.stderr
            outputs = dict(line.split("=", 1) for line in (folder / "output").read_text().splitlines())
        elif step["uses"].startswith("actions/setup-python@"):
            outputs = {"python-path": sys.executable}
        else:
            assert step["uses"].startswith("actions/cache/restore@")
            paths = "\n".join([str(ROOT), *site.getsitepackages()])
            wheel(Path(expand(step["with"]["path"])), "this_gradrace", 1, {"this_gradrace.pth": paths})
            outputs = {"cache-hit": "true"}
        context |= {f"steps.{step['id']}.outputs.{name}": value for name, value in outputs.items()}

    changed = {path for path, _ in before.items() ^ contents(pull.workspace).items()}
    fetched = {"objects", "shallow", "FETCH_HEAD"}
    assert all(any(path.is_relative_to(pull.workspace / ".git" / name) for name in fetched) for path in changed)
    assert git(pull.workspace, "show-ref", "--head") == branches
    outputs = {name: expand(about["value"]) for name, about in ACTION["outputs"].items()}
    assert "Traceback" not in done.stderr and Path(outputs["folder"], "gate.json").exists(), done.stdout + done.stderr
    (cell,) = json.loads(Path(outputs["folder"], "gate.json").read_text())["cells"]
    summary = (folder / "summary.md").read_text()
    assert summary.startswith(Path(outputs["folder"], "gate.md").read_text()) and f"--base={pull.base} " in summary
    return done.returncode, outputs["outcome"], cell["base"]["status"], cell["head"]["status"]


PASSES, FAILS = (0, "undecided", "ok", "ok"), (1, "fails", "ok", "wrong")


def test_the_recipe_is_short_and_no_input_becomes_shell_text():
    assert len(RECIPE.splitlines()) < 15
    assert yaml.safe_load(RECIPE)["permissions"] == {"contents": "read"}
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
    assert all(f"| `{name}` |" in (ROOT / "docs" / "gate.md").read_text() for name in ACTION["inputs"])


def test_the_recipe_passes_an_unchanged_file(tmp_path):
    assert run_recipe(tmp_path, pull_request(tmp_path, FILE, {})) == PASSES


def test_the_recipe_fails_a_file_that_moved_and_whose_neighbour_is_now_wrong(tmp_path):
    name = "it's $(an) engine.py"
    change = dict.fromkeys(FILE) | {f"a folder/{name}": ENGINE, "a folder/neighbour.py": "SCALE = 2"}
    inputs = {"engines": f"{name}\n", "working-directory": "a folder"}
    assert run_recipe(tmp_path, pull_request(tmp_path, FILE, change), inputs) == FAILS


@pytest.mark.parametrize(("change", "expected"), [({}, PASSES), (package(scale=2), FAILS)], ids=["same", "wrong"])
def test_the_recipe_gates_a_package(tmp_path, change, expected):
    inputs = yaml.safe_load(re.search('"(package: .*)"', RECIPE)[1])
    assert run_recipe(tmp_path, pull_request(tmp_path, package(), change), inputs) == expected


@pytest.fixture
def repository(tmp_path, monkeypatch):
    commit(tmp_path / "a repository", {"pyproject.toml": "[tool.ruff]"})
    monkeypatch.chdir(tmp_path / "a repository")
    return Path.cwd()


@pytest.mark.parametrize(
    ("before", "after", "code", "words"),
    [
        ({}, FILE, 0, "passes on gradients alone"),
        ({}, FILE | {"neighbour.py": "SCALE = 2"}, 1, "head is wrong"),
        ({}, FILE | {"neighbour.py": "import absent"}, 2, "judged no cell"),
        (FILE, {"engine.py": None}, 1, "head is missing"),
    ],
    ids=["new", "new and wrong", "new and unavailable", "deleted"],
)
def test_an_engine_that_one_side_lacks(repository, capsys, before, after, code, words):
    base = commit(repository, before)
    commit(repository, after)
    assert main(["regress", "--base", base, "--engines", "engine.py", *QUICK.split()]) == code
    assert words in capsys.readouterr().out


def prepared(repository, engines=(), package=None, requirements=None):
    (folder := repository.with_name("the sides")).mkdir()
    wanted = sides.Wanted("HEAD~1", False, engines, package, requirements)
    return sides.prepare(wanted, Plan(base_python="", head_python=""), folder, print)


def dependencies(plan):
    """Each side's version, which must not see what else is installed here."""
    code = "from importlib.metadata import distributions as d; print(*(x.version for n in {} for x in d(name=n)))"
    command = ["-c", code.format(["dependency", "pytest"])]
    return [subprocess.check_output([p, *command], text=True).strip() for p in (plan.base_python, plan.head_python)]


def test_a_package_is_followed_through_a_move_and_a_new_name_and_has_its_own_dependencies(repository):
    commit(repository, package("old place"))
    commit(repository, dict.fromkeys(package("old place")) | package("new place", "Re_Named", dependency=2))
    plan = prepared(repository, package="new place[fast]")
    assert (plan.engines, dependencies(plan)) == ((("mine", "re-named"),), ["1", "2"])


def test_the_change_that_adds_a_package_has_nothing_installed_in_base(repository):
    commit(repository, package())
    plan = prepared(repository, package=".")
    assert (plan.engines, dependencies(plan)) == ((("mine", "mine"),), ["", "1"])


def test_each_side_has_its_own_requirements_and_an_old_name_that_is_gone_is_passed_over(repository):
    commit(repository, FILE | {"the needs.txt": "dependency==1\ngradrace"})
    commit(repository, {"the needs.txt": "dependency==2"})
    plan = prepared(repository, [("old.py", "engine.py")], requirements="the needs.txt")
    assert dependencies(plan) == ["1", "2"]
    assert [Path(file).read_text() for file in plan.engines[0]] == [ENGINE] * 2


def test_each_side_has_its_own_submodule_and_what_an_archive_would_leave_out(repository):
    commit(inner := repository.with_name("inner"), {"version": "1"})
    git(repository, "submodule", "add", inner.as_uri(), "inner")
    commit(repository, FILE | {".gitattributes": "engine.py export-ignore"})
    commit(repository / "inner", {"version": "2"})
    commit(repository, {})
    files = [*map(Path, prepared(repository, [("engine.py", "engine.py")]).engines[0])]
    assert [(file.exists(), (file.parent / "inner/version").read_text()) for file in files] == [
        (True, "1"),
        (True, "2"),
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--package .", "--package needs --base"),
        ("--base '' --engines c", "it is empty"),
        ("--base HEAD", "needs something to gate"),
        ("--base nope --engines engine.py", "unknown revision 'nope'"),
        ("--base=--all --engines engine.py", "unknown revision '--all'"),
        ("--base HEAD --engines typo.py", "has the engine file 'typo.py'"),
        ("--base HEAD --engines ../engine.py", "outside the repository"),
        ("--base HEAD --engines c", "neither a .py file nor an entry point"),
        ("--base HEAD --engines c:engine.py", "two files or two entry points"),
        ("--base HEAD --package .", "has the package '.'"),
        ("--base HEAD --requirements typo.txt", "has the requirements file"),
    ],
)
def test_bad_flags_are_refused(repository, capsys, flags, words):
    assert words in refusal(capsys, "regress", *shlex.split(flags))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (package(scale="no C"), "the head (the working tree) does not install"),
        ({n: t.replace("requires = []", "requires = ['gradrace']") for n, t in package().items()}, "does not install"),
        (package(name="c"), "hidden by the built-in engine"),
    ],
    ids=["no build", "built with a stranger's gradrace", "a built-in's name"],
)
def test_a_bad_package_is_refused(repository, capsys, files, words):
    commit(repository, files)
    assert main(["regress", "--base", "HEAD~1", "--package", "."]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("revision", ["HEAD^1", "HEAD~2", "main", "origin/main~1"])
def test_a_shallow_clone_fetches_its_base(tmp_path, revision):
    pull = pull_request(tmp_path, FILE, {})
    assert Repository(pull.workspace, True).commit_of(revision) == (pull.stale if "~" in revision else pull.base)


@pytest.mark.parametrize(
    ("name", "event", "inputs", "words"),
    [
        ("push", {"before": "a" * 40}, {}, f"--base={'a' * 40}"),
        ("merge_group", {"merge_group": {"base_sha": "b" * 40}}, {}, f"--base={'b' * 40}"),
        ("pull_request", {"pull_request": {"head": {"sha": "c"}, "base": {"sha": "d" * 40}}}, {}, f"--base={'d' * 40}"),
        ("pull_request_target", {"pull_request": {"head": {"sha": "c"}}}, {}, "not of the pull request"),
        ("push", {"before": "0" * 40}, {}, "no earlier commit"),
        ("schedule", {}, {"BASE": "v1"}, "unknown revision"),
        ("schedule", {}, {"ENGINES": ""}, "give the input"),
        ("schedule", {}, {"FLAGS": "--out=here"}, "may not hold"),
        ("schedule", {}, {"FLAGS": "'"}, "cannot be split"),
    ],
)
def test_each_event_has_its_base_and_an_error_reaches_the_summary(repository, monkeypatch, name, event, inputs, words):
    inputs = {f"GATE_{name}": value for name, value in ({"ENGINES": "engine.py"} | inputs).items()}
    for variable, value in (github(repository.parent, event, name) | inputs).items():
        monkeypatch.setenv(variable, value)
    assert action.main() == 2
    assert words in (repository.parent / "summary.md").read_text()
    assert (repository.parent / "output").read_text().startswith("outcome=error\n")

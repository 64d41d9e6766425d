"""`nox -s regress`, on a tiny repository whose `gradrace` tells what each side was built from."""

import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from racing import assert_refused
from test_gate_live import eventually, gone

from gradrace.gate.repository import Refusal, Repository

SCRIPT = Path(__file__).parent.parent / "revisions.py"

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import os, pathlib, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    texts = {str(path): path.read_text() for path in pathlib.Path().glob("linked/*")}
    facts = {"texts": texts, "link": os.path.islink("linked"), "folder": os.getcwd()}
    facts["times"] = {name: os.stat(name).st_mtime_ns for name in texts}
    with zipfile.ZipFile(f"{folder}/fake-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("fake.py", f"FACTS = {facts}\\n" + pathlib.Path("fake.py").read_text())
        wheel.writestr("fake-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: fake\\nVersion: 1\\n")
        wheel.writestr("fake-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("fake-1.dist-info/entry_points.txt", "[console_scripts]\\ngradrace = fake:main\\n")
        wheel.writestr("fake-1.dist-info/RECORD", "")
    return "fake-1-py3-none-any.whl"
"""
FAKE = """
import json, subprocess, sys

def main():
    show = "import fake, json; print(json.dumps(fake.FACTS))"
    base, head = (json.loads(subprocess.check_output([sys.argv[k], "-P", "-c", show])) for k in (3, 5))
    print(json.dumps({"argv": sys.argv[1:], "base": base, "head": head}))
    return 7
"""


def git(repository, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "-C", repository, *identity, *args], check=True, capture_output=True)


@pytest.fixture
def repository(tmp_path):
    root = tmp_path / "a checkout"
    (root / "real").mkdir(parents=True)
    files = {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "fake.py": FAKE, ".gitignore": "ignored\n"}
    for name, text in (files | {"real/edited": "old", "real/deleted": "old", "real/kept": "old"}).items():
        (root / name).write_text(text)
    (root / "linked").symlink_to("real")
    (root / "gradrace" / "gate").mkdir(parents=True)
    for name in (SCRIPT.name, "gradrace/gate/repository.py"):
        shutil.copy(SCRIPT.parent / name, root / name)
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "-m", "first")
    return root


def regress(repository, *words, **variables):
    variables = os.environ | {"GRADRACE_CACHE_DIR": str(repository.parent / "a cache")} | variables
    command = [sys.executable, repository / "revisions.py", *words]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_the_working_tree_is_gated_against_a_commit_and_left_alone(repository):
    for name in ("edited", "untracked", "ignored"):
        (repository / "real" / name).write_text("new")
    (repository / "real" / "deleted").unlink()
    before = contents(repository)
    done = regress(repository, "HEAD", "--engines", "a,b", "--strict", PYTHONPATH=str(repository))
    assert done.returncode == 7, done.stderr
    assert contents(repository) == before

    seen = json.loads(done.stdout)
    base, head, argv = seen["base"], seen["head"], seen["argv"]
    assert base["texts"] == {"linked/edited": "old", "linked/deleted": "old", "linked/kept": "old"}
    assert head["texts"] == {"linked/edited": "new", "linked/untracked": "new", "linked/kept": "old"}
    assert base["link"] and head["link"] and base["folder"] == head["folder"]
    assert base["times"]["linked/kept"] == head["times"]["linked/kept"]
    assert base["times"]["linked/edited"] < head["times"]["linked/edited"]
    assert argv == ["regress", "--base-python", argv[2], "--head-python", argv[4], "--engines", "a,b", "--strict"]
    assert len(argv[2]) == len(argv[4])

    assert regress(repository, "HEAD").stderr.count("already built") == 2
    git(repository, "add", ".")
    git(repository, "commit", "-m", "second")
    again = regress(repository, "HEAD", "HEAD~1")
    assert again.stderr.count("already built") == 1
    assert [json.loads(again.stdout)[side]["texts"] for side in ("base", "head")] == [head["texts"], base["texts"]]


def test_a_base_that_does_not_build_names_its_log(repository):
    (repository / "backend.py").write_text("raise RuntimeError('no compiler')")
    git(repository, "commit", "-am", "broken")
    done = regress(repository, "HEAD", "HEAD~1")
    log = repository.parent.resolve() / "a cache" / "regress" / "base.log"
    progress, line = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert "building the base" in progress
    assert f"does not build: see {log}" in line
    assert "no compiler" in log.read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nope"], "unknown revision 'nope'"),
        (["HEAD", "HEAD~9"], "unknown revision 'HEAD~9'"),
        (["HEAD:fake.py"], "unknown revision"),
        (["--strict"], "one or two revisions"),
        (["HEAD", "--engines"], "expected one argument"),
        (["HEAD", "--base-python=python"], "the revisions decide"),
    ],
)
def test_bad_usage_is_refused_before_any_build(repository, words, message):
    assert_refused(regress(repository, *words), message)


def script(path):
    spec = importlib.util.spec_from_file_location("revisions", path)
    spec.loader.exec_module(revisions := importlib.util.module_from_spec(spec))
    return revisions


@pytest.mark.parametrize("flags", [["--depth", "1"], ["--single-branch"]], ids=["shallow", "single-branch"])
@pytest.mark.parametrize("revision", ["main", "origin/main", "main~1", "v1", "HEAD~1"])
def test_the_advice_for_a_partial_clone_works(repository, flags, revision):
    git(repository, "branch", "-M", "main")
    git(repository, "switch", "-c", "feature")
    git(repository, "commit", "--allow-empty", "-m", "on the branch")
    git(repository, "switch", "main")
    git(repository, "commit", "--allow-empty", "-m", "on main")
    git(repository, "tag", "-a", "v1", "-m", "a release")
    clone = repository.with_name("clone")
    git(repository, "clone", *flags, "--branch", "feature", repository.as_uri(), clone)
    wanted = Repository(repository).commit_of(revision.removeprefix("origin/"))

    if (revision, flags) != ("HEAD~1", ["--single-branch"]):  # which it has
        with pytest.raises(Refusal) as refused:
            Repository(clone).commit_of(revision)
        (advice,) = re.findall("`(.*?)`", str(refused.value))
        subprocess.run(advice, shell=True, cwd=clone, check=True, capture_output=True)
    assert Repository(clone).commit_of(revision) == wanted


def test_a_build_that_is_ended_leaves_no_process_or_copy(repository):
    note, cache, number = repository.with_name("pid"), repository.with_name("cache"), signal.SIGHUP
    hangs = f"import os, time\nopen({str(note)!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)"
    (repository / "backend.py").write_text(hangs)
    git(repository, "commit", "-am", "hangs")
    with subprocess.Popen(
        [sys.executable, repository / "revisions.py", "HEAD"],
        env=os.environ | {"GRADRACE_CACHE_DIR": str(cache)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # the tests may run under nohup
    ) as process:
        assert eventually(lambda: note.exists() and note.read_text())
        process.send_signal(number)
    assert process.returncode == 128 + number
    assert eventually(lambda: gone(int(note.read_text())))
    assert not (cache / "regress" / "scratch").exists()


def test_outside_engines_bring_their_extras():
    revisions = script(SCRIPT)
    engines = revisions.read_arguments(["main", "--engines=rust-tuned, JAX_jit,torch-compile,numba-mine.py,all"])[2]
    project = {"optional-dependencies": {name: [] for name in ("jax", "torch", "numba", "all")}}
    assert revisions.extras(project, engines) == ["jax", "torch"]
    assert revisions.extras(project, revisions.read_arguments(["main", "--engines=numba:torch"])[2]) == [
        "numba",
        "torch",
    ]

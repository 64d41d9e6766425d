"""The last step of action.yml: `gradrace regress --base`, from the action's inputs to the job's summary and outputs."""

import json
import os
import shlex
import sys
import tempfile
import textwrap
from pathlib import Path

from gradrace import cli
from gradrace.errors import InputError
from gradrace.gate.judging import UNDECIDED
from gradrace.gate.repository import Refusal, Repository
from gradrace.report import text

#: Flags that the action gives itself.
_TAKEN = ("--base", "--engines", "--package", "--requirements", "--out")


def main() -> int:
    folder = Path(tempfile.mkdtemp(prefix="gradrace-gate-", dir=os.environ["RUNNER_TEMP"]))
    notes: list[str] = []

    def fail(message: str) -> int:
        message = " ".join(message.splitlines())
        notes.append(f"**gradrace:** {text.markdown(text.plain(message))}\n")
        print(f"::error title=gradrace::{message.replace('%', '%25')}")
        return 2

    try:
        words = _command()
    except (InputError, Refusal) as error:
        code = fail(str(error))
    else:
        code = cli.main([*words, "--fetch", f"--out={folder}"], fail)
        command = textwrap.indent(shlex.join(["gradrace", *words]), "    ")
        notes.append(f"To run this gate in your own clone:\n\n{command}\n")

    outcome = "fails" if code == 1 else "error"
    if (folder / "gate.md").exists():
        notes.insert(0, (folder / "gate.md").read_text("utf-8"))
    if code == 0:
        cells = json.loads((folder / "gate.json").read_text("utf-8"))["cells"]
        outcome = "undecided" if any(cell["verdict"] in UNDECIDED for cell in cells) else "passes"
    _append("GITHUB_STEP_SUMMARY", "\n".join(notes))
    _append("GITHUB_OUTPUT", f"outcome={outcome}\nfolder={folder}\n")
    return code


def _command() -> list[str]:
    try:
        flags = shlex.split(_input("flags"))
    except ValueError as error:
        raise InputError(f"the input `flags` cannot be split into words: {error}") from None
    for flag in (word.partition("=")[0] for word in flags):
        if flag in _TAKEN:
            raise InputError(f"the input `flags` may not hold {flag}: the action has an input or an output for that")
    given = {name: _input(name) for name in ("engines", "package", "requirements")}
    given["engines"] = ",".join(given["engines"].splitlines())
    if not any(given.values()):
        raise InputError("give the input `engines`, as in engine.py, or `package`, as in .")
    given["base"] = _input("base") or _base()
    return ["regress", *(f"--{name}={value}" for name, value in given.items() if value), *flags]


def _base() -> str:
    """The commit from which the checkout differs by the event's change alone."""
    name, event = os.environ["GITHUB_EVENT_NAME"], json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if pull := event.get("pull_request"):
        # A commit names its parents even where a shallow clone lacks them.
        repository = Repository.around(Path.cwd(), may_fetch=False)
        header = repository.git("cat-file", "commit", "HEAD").partition("\n\n")[0].splitlines()
        parents = [line.removeprefix("parent ") for line in header if line.startswith("parent ")]
        if parents[1:] == [pull["head"]["sha"]]:
            return parents[0]  # of GitHub's trial merge, which may be newer than the event's base
        if name == "pull_request" or repository.commit_of("HEAD") == pull["head"]["sha"]:
            return str(pull["base"]["sha"])
        raise InputError(f"the checkout is not of the pull request: run on pull_request, not on {name}")
    if name == "merge_group":
        return str(event["merge_group"]["base_sha"])
    if name == "push" and event["before"].strip("0"):  # a new branch has zeros
        return str(event["before"])
    raise InputError(f"this {name} event has no earlier commit to compare with: give the input `base`")


def _input(name: str) -> str:
    return os.environ.get(f"GATE_{name.upper()}", "").strip()


def _append(variable: str, lines: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8", errors="replace") as file:
        file.write(lines)


if __name__ == "__main__":
    sys.exit(main())

"""An environment for one side: the gradrace that is running, and whatever that side's files ask for."""

import os
import signal
import subprocess
import sysconfig
import venv
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import gradrace
from gradrace.errors import InputError
from gradrace.gate.repository import LOCATING
from gradrace.user_text import as_name


class Environment:
    """It sees none of the running environment's other packages, which may include a version of the gated engine."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.python = folder, str(folder / "bin" / "python")
        self._site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        venv.create(folder, symlinks=True)
        # Ours come after site-packages, so that the side may install another numpy, and uv cannot remove ours.
        (lent := folder / "lent").mkdir()
        for name, path in _gradrace_and_its_libraries().items():
            (lent / name).symlink_to(path)
        (self._site / "gradrace.pth").write_text(os.path.relpath(lent, self._site) + "\n")

    def install(self, arguments: Sequence[str], cwd: Path) -> bool:
        """Whether `uv pip install` succeeds with them. Its output goes to standard error."""
        try:
            from uv import find_uv_bin
        except ImportError:
            raise InputError("--package and --requirements need uv: install it with: pip install -U uv") from None
        # gradrace is on no index, so a package there by that name is a stranger's. `gradrace<0` matches none.
        lists = {"excludes": ["gradrace"], "build-constraints": ["gradrace<0"]}
        lists["constraints"] = [*map(str, _needs("gradrace"))]
        command = [find_uv_bin(), "pip", "install", "--python", self.python, "--compile-bytecode"]
        for flag, lines in lists.items():
            (file := self.folder / f"{flag}.txt").write_text("".join(f"{line}\n" for line in lines))
            command += [f"--{flag}", os.path.relpath(file, cwd)]  # uv would split a full path at its spaces
        variables = {name: value for name, value in os.environ.items() if name not in LOCATING}
        variables["CARGO_TARGET_DIR"] = str(self.folder / "target")  # in a shared one, head could get base's build
        with subprocess.Popen(
            [*command, *arguments], cwd=cwd, env=variables, stdin=subprocess.DEVNULL, stdout=2, start_new_session=True
        ) as step:
            try:
                return step.wait() == 0
            finally:  # if the gate is ended, so are the compilers that the step started
                if step.returncode is None:
                    os.killpg(step.pid, signal.SIGKILL)

    def engines(self) -> dict[str, str]:
        """The name and the target of each entry point, but for those of dependencies from an index."""
        return {
            as_name(point.name): point.value
            for found in metadata.distributions(path=[str(self._site)])
            if found.read_text("direct_url.json")
            for point in found.entry_points.select(group="gradrace.engines")
        }


def _needs(project: str) -> list[Requirement]:
    """The project's requirements, less those of its extras."""
    needs = map(Requirement, metadata.requires(project) or [])
    return [need for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]


def _gradrace_and_its_libraries() -> dict[str, str]:
    """Each file and folder that they have on `sys.path`, by its name."""
    paths, projects = {"gradrace": gradrace.__path__[0]}, ["gradrace"]
    for project in projects:  # the list grows as their requirements are found
        try:
            found = metadata.distribution(project)
        except metadata.PackageNotFoundError:
            raise InputError(f"{project} is not installed: run `pip install .` in gradrace's checkout") from None
        tops = {line.partition("/")[0].partition(",")[0] for line in (found.read_text("RECORD") or "").splitlines()}
        for name in tops - {"", "..", "__pycache__"}:
            paths.setdefault(name, str(found.locate_file(name)))
        projects += [need.name for need in _needs(project) if need.name not in projects]
    return paths

"""Copying a commit or the working tree out of a git repository, whose files, index and branches stay as they are.

It imports nothing of gradrace, since revisions.py runs it before any is built.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

#: git sets these for its hooks, and they would turn a command that is meant for a copy on the original.
LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


class Refusal(Exception):
    """What the user must mend, in one line."""


@dataclass(frozen=True)
class Repository:
    root: Path
    may_fetch: bool = False  # whether a commit that the clone lacks is fetched

    @classmethod
    def around(cls, folder: Path, may_fetch: bool) -> "Repository":
        return cls(Path(cls(folder).git("rev-parse", "--show-toplevel").removesuffix("\n")), may_fetch)

    def git(self, *args: str | Path, **variables: str) -> str:
        variables = {name: value for name, value in os.environ.items() if name not in LOCATING} | variables
        done = subprocess.run(["git", "-C", self.root, *args], env=variables, capture_output=True)
        if done.returncode:
            raise Refusal(f"git {args[0]} failed in {self.root}: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout)

    def commit_of(self, revision: str) -> str:
        """As for `git switch`, a branch that only a remote has goes by its plain name."""
        remotes = self.git("remote").split()
        remotes.sort(key=lambda remote: (not revision.startswith(f"{remote}/"), remote != "origin"))
        spellings, name = [revision], re.split(r"[~^:]|@\{", revision)[0]
        if name and not self._object(name):
            spellings += [f"refs/remotes/{remote}/{revision}" for remote in remotes]
        for spelling in spellings:
            if commit := self._commit(spelling):
                return commit
        advice = "give a commit, branch or tag"
        if remotes:
            if self.may_fetch and name and (commit := self._fetch(remotes[0], name, revision.removeprefix(name))):
                return commit
            # A shallow or single-branch clone fetches one branch, unless it is told which others to.
            deepen = ["--unshallow"] if self._is_shallow() else []
            fetch = ["git", "fetch", *deepen, "--tags", remotes[0], f"+refs/heads/*:refs/remotes/{remotes[0]}/*"]
            advice += f", or if this clone lacks it, run `{shlex.join(fetch)}`"
        raise Refusal(f"unknown revision {revision!r}: {advice}")

    def copy_commit(self, commit: str, folder: Path) -> None:
        """The files as a checkout has them, which `git archive` may alter, with the working tree's submodules."""
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="gradrace-") as scratch:
            index = os.path.join(scratch, "index")
            self.git("read-tree", commit, GIT_INDEX_FILE=index)
            self.git("checkout-index", "--all", f"--prefix={folder}/", GIT_INDEX_FILE=index)
        for entry in self.git("ls-tree", "-rz", commit).split("\0")[:-1]:
            about, _, name = entry.partition("\t")
            _, kind, target = about.split()
            if kind == "commit" and (inner := self._inner(name)):
                try:
                    inner.copy_commit(inner.commit_of(target), folder / name)
                except Refusal as refusal:
                    raise Refusal(f"in the submodule {name}: {refusal}") from None

    def copy_working_tree(self, folder: Path) -> None:
        """Tracked and untracked files as they are now, but none that git ignores. Links stay links."""
        folder.mkdir(parents=True, exist_ok=True)
        listed = self.git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]
        for name in sorted(set(listed)):
            source, copy = self.root / name, folder / name
            if any((folder / parent).is_symlink() for parent in Path(name).parents):
                continue  # its folder has become a link, and a write would go through that
            if source.is_symlink() or source.is_file():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, copy, follow_symlinks=False)
            elif not name.endswith("/") and (inner := self._inner(name)):  # an untracked repository has the slash
                inner.copy_working_tree(copy)

    def lend_history(self, commit: str, folder: Path) -> None:
        """Makes a copy a repository at that commit, with these tags, for a build that asks git for its version."""
        copy = Repository(folder)
        copy.git("init", "--template=", f"--object-format={self.git('rev-parse', '--show-object-format').strip()}")
        (folder / ".git/objects/info/alternates").write_bytes(bytes(self._own_file("objects")) + b"\n")
        if self._is_shallow():
            shutil.copy(self._own_file("shallow"), folder / ".git")
        tags = self.git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        (folder / ".git/packed-refs").write_bytes(os.fsencode(tags))
        (folder / ".git/HEAD").write_text(f"{commit}\n")
        copy.git("read-tree", commit)

    def renames(self, commit: str) -> Iterator[tuple[str, str]]:
        """The name now and the name then of each tracked file that has moved since the commit."""
        fields = self.git("diff-index", "-z", "-M", "--diff-filter=R", "--name-status", commit, "--").split("\0")
        return zip(fields[2::3], fields[1::3], strict=True)

    def _fetch(self, remote: str, name: str, suffix: str) -> str | None:
        """Fetches `name`, and in a shallow clone just the ancestors that a suffix such as `~2` goes through."""
        steps = sum(int(n or 1) for n in re.findall(r"~(\d*)", suffix)) + suffix.count("^")
        depth = [f"--depth={1 + steps}"] if self._is_shallow() else []
        wanted = self._object(name) or name.removeprefix(f"{remote}/")
        flags = ["--no-tags", "--no-recurse-submodules", "--refmap=", *depth]
        try:
            self.git("fetch", *flags, "--", remote, wanted, GIT_TERMINAL_PROMPT="0")
        except Refusal as refusal:
            advice = "if git has no credentials here, check out with the whole history"
            raise Refusal(f"this clone lacks {name + suffix!r}, and cannot fetch it ({advice}): {refusal}") from None
        return self._commit(f"FETCH_HEAD{suffix}")

    def _commit(self, revision: str) -> str | None:
        """The commit's hash, or None. It takes two steps, as a suffix would become part of the pattern in `:/text`."""
        return (named := self._object(revision)) and self._object(f"{named}^{{commit}}")

    def _object(self, revision: str) -> str | None:
        try:
            return self.git("rev-parse", "--verify", "--end-of-options", revision).strip()
        except Refusal:
            return None

    def _inner(self, name: str) -> "Repository | None":
        return Repository(self.root / name, self.may_fetch) if (self.root / name / ".git").exists() else None

    def _is_shallow(self) -> bool:
        return self.git("rev-parse", "--is-shallow-repository").strip() == "true"

    def _own_file(self, name: str) -> Path:
        return self.root / self.git("rev-parse", "--git-path", name).removesuffix("\n")

"""Taking what is private out of text that goes into the results, which users share."""

import contextlib
import getpass
import os
import platform
import re
from collections.abc import Callable
from itertools import accumulate
from typing import Any

HIDDEN = "..."

_LONGEST = 4000
_STOPS = r"""\s/'"`‘’“”=,:;|()\[\]{}<>"""  # noqa: RUF001  (what ends a path in a message, unless the disk says otherwise)
_WORD = re.compile(rf"[^{_STOPS}]*")
_WORD_BEFORE = re.compile(rf"(?:[^{_STOPS}]|(?<=\w\w)'(?=s\b)| ?\([\w ]*\)$)*$")
_STOP = re.compile(rf"[{_STOPS}]|\.(?!\w)|$")

_FILE = re.compile(r".\.[A-Za-z]\w{0,7}(\.\d+)*(?![\w.-]*\w)")  # the ending of a file's name, such as .py or .so.6
_FLAG = re.compile(r"-(?:isystem|iquote|idirafter|isysroot|include|[A-Za-z])|@")  # a compiler's, joined to its path
_FLAG_AND_FOLDER = re.compile(
    rf"(?<![\w-])(-(?!Inf)[IL] ?|-(?:isystem|iquote|idirafter|isysroot) ?|--sysroot[= ]|-rpath[=,])\w[^{_STOPS}]*+(?!/)"
)
_QUOTE = r"""['"`‘“]"""  # noqa: RUF001
_QUOTED = re.compile(rf"""(?<!\w)({_QUOTE})((?:(?! [-/]|: ).)+?)(\1|[’”])(?!\w)""")  # noqa: RUF001
_KEPT = re.compile(r"\bhttps?://[^\s?]+|</\w+>")  # addresses and closing tags, whose slashes make no path
#: The rest of a folder's name, up to a slash: more words, but no flag and no other path.
_MORE_OF_A_FOLDER = re.compile(r"""(?:(?! [/~]| -[-\w]| \.+/| ['"`(]/|=/)[^/:;"]){1,80}(?<!\s)(?=/)""")
#: What may be the rest of a last folder's name: words, up to one with which a sentence would go on.
_MORE_WORDS = re.compile(
    r"(?: (?!(?:is|was|are|has|does|did|can|cannot|could|not|to|in|on|at|as|or|and|but|for|from|with|while|\w+ed)\b)"
    r"\w[\w-]*+(?![./]\w))*"
)


def anonymous(text: str) -> str:
    """An engine's message on one line, with no folder's name, and no user or host name."""
    text = " ".join(" ".join(map(_without_folders, text[:_LONGEST].splitlines())).split())
    names = [platform.node()]
    with contextlib.suppress(OSError, KeyError):
        names.append(getpass.getuser())
    for name in names:
        if len(name) > 2 and name != "root":  # which names nobody, and is a word in "square root"
            text = re.sub(rf"\b{re.escape(name)}\b", HIDDEN, text)
    return text


def file_names(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags, with each path cut to its file's name."""

    def cut(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(cut, value)]
        return os.path.basename(value) if isinstance(value, str) else value

    return {name: cut(value) for name, value in flags.items()}


def public_name(name: str) -> str:
    """An engine's name as it is, even `jax/cpu/f32`, unless it holds a real folder, as `NAME = __file__` does."""
    folders = re.findall(r"(?<![\w.])(?:\.*/)*\w[^/]*(?=/)", name)
    return _without_folders(name) if any(map(os.path.isdir, folders)) else name


def _without_folders(line: str) -> str:
    """Each path becomes its file's name, or HIDDEN if it names a folder or may."""
    line = re.sub(r"\b[A-Z]:\\[^'\":]*", lambda path: re.sub(r"\\+", "/", path[0][2:]), line)
    line = _unquoted(line.replace("\\ ", " "), only=_has_a_quote_on_disk)
    return _FLAG_AND_FOLDER.sub(_flag, _unquoted(_QUOTED.sub(_quoted, line)))


def _has_a_quote_on_disk(path: str) -> bool:
    """Whether a quotation mark in the path is part of a real file's name, so that it opens no quotation."""
    return any(
        re.search(_QUOTE, part) and os.path.lexists(part) for part in accumulate(path.split("/"), "{}/{}".format)
    )


def _unquoted(line: str, only: Callable[[str], bool] = bool) -> str:
    parts, done, at = [], 0, 0
    while (slash := line.find("/", at)) >= 0:
        if kept := next((found for found in _KEPT.finditer(line) if found.start() <= slash < found.end()), None):
            at = kept.end()
            continue
        start = _start(line, slash, done)
        at = _end(line, start, slash)
        expected = bool(re.search(r"(?:-\w+|-[IL] |\.\.\.)$", line[done:start]))
        if only(line[start:at]) and _is_path(line[start:at], expected=expected):
            is_folder = line.endswith(("-I", "-L"), 0, start)
            parts += [line[done:start], HIDDEN if is_folder else _last_part(line[start:at])]
            done = at
    return "".join(parts) + line[done:]


def _quoted(found: re.Match[str]) -> str:
    """Quotes show where a path begins and ends, whatever it holds."""
    opening, text, closing = found.groups()
    if _KEPT.search(text) or not (_is_path(text, expected=True) or os.path.isdir(text)):
        return found[0]
    flag = _FLAG.match(text)
    return f"{opening}{flag[0] if flag else ''}{_last_part(text[flag.end() if flag else 0 :])}{closing}"


def _flag(found: re.Match[str]) -> str:
    return found[0] if _FILE.search(found[0][len(found[1]) :]) else found[1] + HIDDEN


def _start(line: str, slash: int, earliest: int) -> int:
    """Where the path begins that has its first slash here."""
    word = _WORD_BEFORE.search(line, max(earliest, slash - 255), slash)
    assert word
    for at in range(max(earliest, slash - 255), slash):
        if at == 0 or _STOP.match(line, at - 1):
            flag = _FLAG.match(line, at, slash)
            for start in (at, flag.end()) if flag else (at,):
                if os.path.isdir(line[start:slash]):
                    return start
    if flag := _FLAG.match(line, word.start(), slash):
        return flag.end()
    if word[0][:1].isupper() and not os.path.isdir(word[0]):
        before = re.search(r"(?:\b[A-Z][\w-]* ){0,5}$", line[earliest : word.start()])
        return word.start() - len(before[0] if before else "")
    return word.start()


def _end(line: str, start: int, slash: int) -> int:
    """A name may hold spaces and punctuation. The disk tells where it ends, or else the next slash does."""
    while True:
        word = _WORD.match(line, slash + 1)
        assert word
        end = slash + 1 + len(word[0].rstrip("."))
        if line.startswith("/", word.end()):
            slash = word.end()
            continue
        stops = [stop.start() for stop in _STOP.finditer(line[: slash + 257].ljust(slash + 257), end)]
        limit = (line + "/").index("/", slash + 1)
        real = [stop for stop in stops if slash + 1 < stop <= limit and os.path.lexists(line[start:stop])]
        end = max([end, *real])
        dotted_folder = not real and re.match(r" \w+/", line[end:])
        is_file = os.path.isfile(line[start:end]) or (_FILE.search(line[slash + 1 : end]) and not dotted_folder)
        if end > slash + 1 and not is_file and _is_path(line[start:end], expected=False):
            more = _MORE_OF_A_FOLDER.match(line, end) or (None if real else _MORE_WORDS.match(line, end))
            end = more.end() if more else end
        if end == slash + 1 or not line.startswith("/", end):
            return end
        slash = end


def _is_path(text: str, *, expected: bool) -> bool:
    """Prose and arithmetic have slashes too: `and/or`, `1/3`, `a / b`. A path is `expected` in quotes or a flag."""
    first, *rest = parts = text.split("/")
    if not rest or not text.strip("/ "):
        return False
    if os.path.isdir(first or "/" + next(filter(None, rest))) or _FILE.search(parts[-1]) or first in (".", "..", "~"):
        return True
    if (first or len(parts) == 2) and all(re.fullmatch(r".{0,2}|[\d.e+-]+", part) for part in parts):
        return False
    unlike_prose = re.search(r"^[/$~]|/$|/\.|[^\W\d]{3}[_-][^\W\d]{2}", text)
    return expected or len(parts) > 2 or bool(unlike_prose)


def _last_part(path: str) -> str:
    name = path.rpartition("/")[2]
    return name if os.path.isfile(path) or (_FILE.search(name) and not os.path.isdir(path)) else HIDDEN

"""Tells the pages and plots that gradrace wrote from a user's files, and from those that a user has edited since.

A file ends in a comment that holds its checksum, which Markdown, HTML and SVG all hide. White space does not count,
since git and editors change line endings.
"""

import hashlib
import re
from pathlib import Path

from gradrace.files import contents

_SEAL = re.compile(rb"<!--gradrace:([0-9a-f]{16})-->")

#: For the files that have no seal, as release 0.1.0 wrote them: the whole of each kind, less its white space.
_UNSEALED = re.compile(
    rb"""
      \#gradracereportWhichautogradenginecompiles .* assumeslineargrowthfromthatlimit\.
    | <!doctypehtml> .{0,400} <title>gradracereport</title> .* </script></body></html>
    | <\?xml .{0,800} @media\(prefers-color-scheme:dark\)\{\[style\*="fill:\#ffffff"\]\{fill:\#14171c .* </svg>
    | <\?xml .* <!--Totaltimeasaratiotothecalibrationloop,bycommit;lowerisfaster--> .* </svg>
    """,
    re.VERBOSE | re.DOTALL,
)


def sealed(text: str) -> str:
    return f"{text}\n<!-- gradrace: {_checksum(text.encode(errors='replace'))} -->\n"


def is_intact(path: Path) -> bool:
    """Whether gradrace wrote all that is in the file."""
    content = b"".join(contents(path).split())
    if seals := list(_SEAL.finditer(content)):
        seal = seals[-1]
        return seal.end() == len(content) and seal[1].decode() == _checksum(content[: seal.start()])
    return bool(_UNSEALED.fullmatch(content))


def _checksum(content: bytes) -> str:
    return hashlib.sha256(b"".join(content.split())).hexdigest()[:16]

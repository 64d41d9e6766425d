"""Tells the history's picture from any other file, in each of its formats."""

import contextlib
import io
import re
import zlib
from pathlib import Path

import matplotlib.image
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from gradrace.files import contents
from gradrace.report import seal
from gradrace.report.plots import history

_TITLE = history.TITLE.encode()
_TITLE_ROWS = 40  # of pixels, which hold the title and nothing else


def is_ours(path: Path) -> bool:
    """By its seal or its metadata. A PNG or PDF of release 0.1.0 has neither, and is known by the title drawn in it."""
    content = contents(path)
    if content.startswith(b"\x89PNG"):
        return b"Title\0" + _TITLE in content or _png_shows_title(content)
    if content.startswith(b"%PDF"):
        return b"/Title (" + _TITLE in content or _pdf_shows_title(content)
    return seal.is_intact(path)


def _png_shows_title(content: bytes) -> bool:
    width, height = (int.from_bytes(content[i : i + 4]) for i in (16, 20))
    if b"Matplotlib" not in content[:200] or width not in (9 * history.DPI, 12 * history.DPI) or height > 20_000:
        return False
    with contextlib.suppress(OSError, ValueError, SyntaxError):
        images = (content, _title_alone(width / history.DPI, height / history.DPI))
        # The ink in each column of pixels, which another version's line spacing leaves as it is.
        found, ours = ((1 - matplotlib.image.imread(io.BytesIO(png))[:_TITLE_ROWS, :, 0]).sum(0) for png in images)
        return bool(np.abs(found - ours).sum() < 0.1 * ours.sum())
    return False


def _title_alone(width: float, height: float) -> bytes:
    """A PNG of that many inches, with the title as release 0.1.0 drew it."""
    with matplotlib.style.context(["default", {"font.size": 9}]):
        figure = Figure((width, height), layout="constrained")
        figure.suptitle(f"{history.TITLE}\n{history.SUBTITLE}")
        figure.add_subplot().set_axis_off()  # the layout puts a title only over axes
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=history.DPI)
    return buffer.getvalue()


def _pdf_shows_title(content: bytes) -> bool:
    if b"/Creator (Matplotlib" not in content or not re.search(rb"/Count 1\b", content):
        return False
    with contextlib.suppress(zlib.error):
        page = zlib.decompressobj().decompress(content.partition(b"\nstream\n")[2], 1 << 26)
        return _TITLE in b"".join(re.findall(rb"\(([^()]*)\)", page))
    return False

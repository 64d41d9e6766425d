"""Writes measurements to three figures or fewer, in units that keep them short."""

import math
from collections.abc import Sequence

MISSING = "\N{EN DASH}"

# Each unit, its size, and the count of it at which the next takes over.
TIME = (
    ("ns", 1e-9, 999.5),
    ("µs", 1e-6, 999.5),
    ("ms", 1e-3, 999.5),
    ("s", 1.0, 999.5),
    ("min", 60.0, 99.95),
    ("h", 3600.0, 99.95),
    ("d", 86400.0, 999.5),
)
BYTES = tuple((unit, 1000.0**power, 999.5) for power, unit in enumerate(("B", "kB", "MB", "GB", "TB")))


def seconds(value: float | None) -> str:
    return _scaled(value, TIME, "s")


def memory(value: float | None) -> str:
    return _scaled(value, BYTES, "B")


def difference(value: float) -> str:
    """A time with its sign."""
    return ("-" if value < 0 else "+") + seconds(abs(value))


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return MISSING
    if 0.001 <= value < 0.0995:
        return f"{value:#.2g}"
    return _figures(value) if 0.001 <= value < 999_999.5 else _scientific(value, 1)


def ratio(value: float | None) -> str:
    text = number(value)
    return text if text == MISSING else text + "\N{MULTIPLICATION SIGN}"


def brief(value: float) -> str:
    """A ratio to two figures and with no sign, for a grid's narrow columns."""
    if not 0.005 <= value < 999_500:
        return _scientific(value, 0) if math.isfinite(value) else MISSING
    value, unit = (value / 1000, "k") if value >= 999.5 else (value, "")
    return f"{value:.{2 if value < 0.95 else 1 if value < 9.95 else 0}f}{unit}"


def change(value: float | None) -> str:
    """A fraction, as a percentage with its sign."""
    if value is None or abs(value) >= 9.995:
        return "<-999%" if value and value < 0 else percent(value)
    return f"{value:+z.1%}" if abs(value) < 0.0995 else f"{value:+.0%}"


def percent(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return MISSING
    if value >= 9.995:
        return ">999%"
    return f"{value:.1%}" if value < 0.0995 else f"{value:.0%}"


def error(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return MISSING
    return _scientific(value, 0) if value else "0"


def _scaled(value: float | None, units: Sequence[tuple[str, float, float]], base: str) -> str:
    if value is None or not math.isfinite(value):
        return MISSING
    if value == 0:
        return f"0 {base}"
    for unit, size, limit in units:
        if 0.01 <= value / size < limit:
            return f"{_figures(value / size)} {unit}"
    return f"{_scientific(value, 0)} {base}"


def _figures(value: float) -> str:
    return f"{value:,.{2 if value < 9.995 else 1 if value < 99.95 else 0}f}"


def _scientific(value: float, decimals: int) -> str:
    mantissa, exponent = f"{value:.{decimals}e}".split("e")
    return f"{mantissa}e{int(exponent)}"

"""Prints src/maths/simd/coefficients.rs: `python coefficients.py > src/maths/simd/coefficients.rs && cargo fmt`.

Each polynomial is the Chebyshev interpolant of the lowest degree whose error, before rounding, stays under its
share of an ulp.
"""

from collections.abc import Callable
from typing import Any

from mpmath import mp

mp.dps = 60
BITS = {"double": 53, "single": 24}

HALF_LN2 = mp.ln(2) / 2 * 1.001
LOG_RANGE = ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)) ** 2 * 1.001
TRIG_RANGE = (mp.pi / 4) ** 2 * 1.01


def atanh_tail(z: Any, skipped: int) -> Any:
    return mp.fsum(2 * z**k / (2 * (k + skipped) + 1) for k in range(80))


def erfc_scaled(t: Any) -> Any:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1


def series(z: Any, first: int) -> Any:
    return mp.fsum((-z) ** k / mp.factorial(2 * k + first) for k in range(40))


#: The name, what is fitted, the function, its range, and the most by which the result magnifies its error.
POLYNOMIALS: list[tuple[str, str, Callable[[Any], Any], tuple[Any, Any], float]] = [
    ("EXP", "(exp(r) - 1 - r) / r^2", lambda r: mp.hyp1f1(1, 3, r) / 2, (-HALF_LN2, HALF_LN2), 0.17),
    ("LOG", "(2 atanh(s) - 2s) / s^3 in z = s^2", lambda z: atanh_tail(z, 1), (0, LOG_RANGE), 0.015),
    ("LOG_FRACTION", "the same, for s up to 1/3", lambda z: atanh_tail(z, 1), (0, mp.mpf(1) / 9), 0.04),
    (
        "LOG_TAIL",
        "(2 atanh(s) - 2s - 2s^3 / 3) / s^5 in z = s^2",
        lambda z: atanh_tail(z, 2),
        (0, LOG_RANGE),
        0.3,
    ),
    ("SIN", "(sin(r) - r) / r^3 in z = r^2", lambda z: -series(z, 3), (0, TRIG_RANGE), 0.7),
    ("COS", "(cos(r) - 1 + r^2 / 2) / r^4 in z = r^2", lambda z: series(z, 4), (0, TRIG_RANGE), 0.55),
    (
        "ERF",
        "erf(x) / x - 1 in z = x^2",
        lambda z: 2 / mp.sqrt(mp.pi) * mp.hyp1f1(0.5, 1.5, -z) - 1,
        (0, 1),
        1.2,
    ),
    ("ERFC", "(1 + 2x) exp(x^2) erfc(x) - 1 in t = (x - 4) / (x + 4)", erfc_scaled, (-0.78, 0.751), 1),
]

#: A constant as a sum of parts. All but the last have so few bits that a whole multiple of them is exact.
SPLITS = [("LN_2", "ln 2", mp.ln(2), 2, (32, 12)), ("HALF_PI", "pi / 2", mp.pi / 2, 4, (33, 12))]
SPLITS += [("TWO_THIRDS", "2 / 3", mp.mpf(2) / 3, 2, (53, 24))]


def rounded(value: Any, bits: int) -> float:
    with mp.workprec(bits):
        return float(+value)


def fit(function: Callable[[Any], Any], span: tuple[Any, Any], gain: float, bits: int) -> list[float]:
    for count in range(2, 40):
        coefficients, error = mp.chebyfit(function, span, count, error=True)
        if error * gain < 0.4 * 2.0**-bits:
            return [rounded(c, bits) for c in reversed(coefficients)]
    raise ArithmeticError("no polynomial fits")


def split(value: Any, count: int, short: int, bits: int) -> list[float]:
    parts: list[float] = []
    for k in range(count):
        parts.append(rounded(value - mp.fsum(parts), short if k < count - 1 else bits))
    return parts


def show(name: str, about: str, rows: list[list[float]]) -> None:
    fields = ", ".join(f"{kind}: &{row}" for kind, row in zip(BITS, rows, strict=True))
    print(f"\n/// {about}\npub const {name}: Table = Table {{ {fields} }};")


print("//! Written by coefficients.py. Polynomials start with their constant term.\n")
print(
    "#![allow(clippy::approx_constant)]\n\npub struct Table { pub double: &'static [f64], pub single: &'static [f64] }"
)
for name, about, function, span, gain in POLYNOMIALS:
    show(name, about, [fit(function, span, gain, bits) for bits in BITS.values()])
for name, about, value, count, shorts in SPLITS:
    rows = [split(value, count, short, bits) for short, bits in zip(shorts, BITS.values(), strict=True)]
    show(name, f"{about}, in parts", rows)

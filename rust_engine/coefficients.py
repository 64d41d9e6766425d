"""Prints src/maths/simd/coefficients.rs: `python coefficients.py > src/maths/simd/coefficients.rs && cargo fmt`.

Each polynomial is the Chebyshev interpolant of the lowest degree whose error, before rounding, stays under its
share of an ulp.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from mpmath import mp

mp.dps = 60
BITS = {"double": 53, "single": 24}

#: Stirling's series is for arguments from 6.5 up.
FAR = (mp.mpf(2) ** -40, 1 / mp.mpf(6.5) ** 2)
HALF_LN2 = mp.ln(2) / 2 * 1.001
LOG_RANGE = ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)) ** 2 * 1.001
TRIG_RANGE = (mp.pi / 4) ** 2 * 1.01


def atanh_tail(z: Any, skipped: int) -> Any:
    """The series of `2 atanh(s)` without its first terms, over its leading power of `s`, in `z = s^2`."""
    return mp.fsum(2 * z**k / (2 * (k + skipped) + 1) for k in range(80))


def erfc_scaled(t: Any) -> Any:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1


def normal_tail_scaled(t: Any) -> Any:
    x = 5 * (1 + t) / (1 - t)
    return (2 + 2.5 * x) * mp.exp(x * x / 2) * mp.ncdf(-x) - 1


def log_tail(r: Any) -> Any:
    return -mp.fsum((-r) ** k / (k + 2) for k in range(40))


def exp_tail(r: Any) -> Any:
    return mp.hyp1f1(1, 3, r) / 2


def slope_from(start: Any, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda r: (function(start + r) - function(start)) / r if abs(r) > 1e-30 else mp.diff(function, start)


def stirling(order: int) -> Callable[[Any], Any]:
    """The series in that derivative of `gammaln`, over its leading power of `1 / x`."""

    def tail(z: Any) -> Any:
        x = 1 / mp.sqrt(z)
        if order == 0:
            return (mp.loggamma(x) - (x - 0.5) * mp.ln(x) + x - mp.ln(2 * mp.pi) / 2) * x
        leading = mp.ln(x) - 0.5 / x if order == 1 else 1 / x + 0.5 * z
        return (mp.psi(order - 1, x) - leading) * x ** (order + 1)

    return tail


def series(z: Any, first: int) -> Any:
    """The series of sine or cosine from the power `first` on, over that power, in the square of the angle."""
    return mp.fsum((-z) ** k / mp.factorial(2 * k + first) for k in range(40))


#: The name, what is fitted, the function, its range, and the most by which the result magnifies its error.
POLYNOMIALS: list[tuple[str, str, Callable[[Any], Any], tuple[Any, Any], float]] = [
    ("EXP", "(exp(r) - 1 - r) / r^2", exp_tail, (-HALF_LN2, HALF_LN2), 0.17),
    ("EXP_16", "the same, between 16 powers to an octave", exp_tail, (-HALF_LN2 / 16, HALF_LN2 / 16), 0.0005),
    ("EXP_64", "the same, between 64", exp_tail, (-HALF_LN2 / 64, HALF_LN2 / 64), 0.00003),
    ("LOG_16", "(ln(1 + r) - r) / r^2 for r up to 1/30", log_tail, (-0.0334, 0.0334), 0.0334),
    ("LOG_64", "the same, for r up to 1/128", log_tail, (-0.0079, 0.0079), 0.0079),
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
    (
        "NORMAL_TAIL",
        "(2 + 2.5x) exp(x^2 / 2) ndtr(-x) - 1 in t = (x - 5) / (x + 5)",
        normal_tail_scaled,
        (-1, 1 - mp.mpf(2) ** -50),
        0.5,
    ),
    ("GAMMALN", "gammaln(2 + t) / t", slope_from(2, mp.loggamma), (-0.5, 0.5), 2),
    ("DIGAMMA", "digamma(2 + t)", lambda t: mp.psi(0, 2 + t), (-0.5, 0.5), 1),
    ("TRIGAMMA", "trigamma(2 + t)", lambda t: mp.psi(1, 2 + t), (-0.5, 0.5), 2),
    ("GAMMALN_TAIL", "(gammaln(x) - (x - 1/2) ln x + x - ln(2 pi) / 2) x in z = 1 / x^2", stirling(0), FAR, 0.03),
    ("DIGAMMA_TAIL", "(digamma(x) - ln x + 1 / 2x) x^2 in z = 1 / x^2", stirling(1), FAR, 0.014),
    ("TRIGAMMA_TAIL", "(trigamma(x) - 1 / x - 1 / 2x^2) x^3 in z = 1 / x^2", stirling(2), FAR, 0.024),
]

#: Constants as sums of parts: the name, what it is, the value, the number of parts, and for each precision the bits
#: of all but the last. Where those are few, a whole multiple of the part is exact.
SPLITS = [("LN_2", "ln 2", mp.ln(2), 2, (32, 12)), ("HALF_PI", "pi / 2", mp.pi / 2, 4, (33, 12))]
SPLITS += [("LN_2_POSITIVE", "ln 2, for a factor that may be infinite", mp.ln(2), 2, (53, 17))]
SPLITS += [("HALF_PI_FUSED", "pi / 2, for fused products", mp.pi / 2, 3, (53, 24))]
SPLITS += [("TWO_THIRDS", "2 / 3", mp.mpf(2) / 3, 2, (53, 24))]


def rounded(value: Any, bits: int) -> float:
    with mp.workprec(bits):
        return float(+value)


def fit(function: Callable[[Any], Any], span: tuple[Any, Any], gain: float, bits: int) -> list[float]:
    function = cache(function)
    for count in range(2, 25):
        coefficients, error = mp.chebyfit(function, span, count, error=True)
        if error * gain < 0.4 * 2.0**-bits:
            return [rounded(c, bits) for c in reversed(coefficients)]
    raise ArithmeticError("no polynomial fits")


def split(value: Any, count: int, short: int, bits: int) -> list[float]:
    parts: list[float] = []
    for k in range(count):
        parts.append(rounded(value - mp.fsum(parts), short if k < count - 1 else bits))
    return parts


def logarithms(centres: list[Any], bits: int) -> tuple[list[float], list[float]]:
    """For each centre, a float near its inverse whose logarithm is nearly a float too, and minus that logarithm."""

    def error(inverse: float) -> Any:
        return abs(rounded(log := mp.ln(inverse), bits) - log)

    inverses = [min((rounded((1 + k / 2**20) / centre, bits) for k in range(48)), key=error) for centre in centres]
    return inverses, [rounded(-mp.ln(inverse), bits) for inverse in inverses]


def logistic_piece(centre: Any) -> list[list[float]]:
    functions = (lambda t: mp.log1p(mp.exp(-t)), lambda t: 1 / (1 + mp.exp(t)), lambda t: mp.tanh(t / 2))
    slopes = (mp.chebyfit(cache(slope_from(centre, function)), (-0.125, 0.125), 10)[::-1] for function in functions[:2])
    return [[float(c) for c in row] for row in ([function(centre) for function in functions], *slopes)]


def show(name: str, about: str, rows: list[list[float]]) -> None:
    fields = ", ".join(f"{kind}: {row}" for kind, row in zip(BITS, rows, strict=True))
    print(f"\n/// {about}\npub const {name}: Table<{len(rows[0])}, {len(rows[1])}> = Table {{ {fields} }};")


print("//! Written by coefficients.py. Polynomials start with their constant term.\n")
print("#![allow(clippy::approx_constant)]\n")
print("pub struct Table<const D: usize, const S: usize> { pub double: [f64; D], pub single: [f64; S] }")
for name, about, function, span, gain in POLYNOMIALS:
    show(name, about, [fit(function, span, gain, bits) for bits in BITS.values()])
for name, about, value, count, shorts in SPLITS:
    rows = [split(value, count, short, bits) for short, bits in zip(shorts, BITS.values(), strict=True)]
    show(name, f"{about}, in parts", rows)

show("POWERS_16", "2^(k / 16)", [[rounded(mp.mpf(2) ** (k / 16), bits) for k in range(16)] for bits in BITS.values()])
for name, about, centres in [
    ("MANTISSA", "k / 20, for k from 15 to 30, at k % 16", [mp.mpf(k) / 20 for k in (*range(16, 31), 15)]),
    ("FRACTION", "1 + k / 15", [1 + mp.mpf(k) / 15 for k in range(16)]),
]:
    inverses, logs = zip(*(logarithms(centres, bits) for bits in BITS.values()), strict=True)
    show(f"{name}_INVERSES", f"about the inverse of {about}", list(inverses))
    show(f"{name}_LOGS", "minus the logarithms of those", list(logs))

print(f"\n/// 2^(k / 64)\npub static POWERS_64: [f64; 64] = {[float(mp.mpf(2) ** (k / 64)) for k in range(64)]};")
centres = [0.75 + mp.mpf(k) / 128 for k in range(32)] + [1 + mp.mpf(k) / 64 for k in range(32)]
print("\n/// About the inverse of each float of 7 bits from 0.75 on, and minus the logarithm of that")
print(f"pub static LOGS_64: [(f64, f64); 64] = {list(zip(*logarithms(centres, 53), strict=True))};")
print("\n/// softplus(-t), sigmoid(-t) and tanh(t / 2) at one t. Then (f(t + r) - f(t)) / r for the first two")
print("pub type Piece = ([f64; 3], [f64; 10], [f64; 10]);\n\n/// At each t = k / 4")
print("#[rustfmt::skip]\npub static LOGISTIC: [Piece; 65] = [")
for k in range(65):
    print(f"    {tuple(logistic_piece(mp.mpf(k) / 4))},")
print("];")

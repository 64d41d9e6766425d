"""NIST's nonlinear regressions, by `f.least_squares` and scipy's: `python benchmarks/nist.py FOLDER`.

FOLDER holds the .dat files of NIST's Statistical Reference Datasets. For each problem and each of its two starts, this
prints the least number of digits in which a fitted parameter agrees with its certified value, which has 11.
"""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from cases import print_table
from scipy.optimize import least_squares

import gradrace as gr

#: scipy gets our Jacobians, and runs with its defaults and with these.
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "max_nfev": 10_000}
WANTED, CERTIFIED = 6, 11


def rational(b: Any, x: Any) -> Any:
    n = len(b) // 2 + 1
    return np.polyval(b[:n][::-1], x) / (1 + x * np.polyval(b[n:][::-1], x))


def cycles(b: Any, x: Any) -> Any:
    def wave(period: Any, cosine: Any, sine: Any) -> Any:
        return cosine * np.cos(2 * np.pi * x / period) + sine * np.sin(2 * np.pi * x / period)

    return b[0] + wave(12, *b[1:3]) + wave(*b[3:6]) + wave(*b[6:9])


def peaks(b: Any, x: Any) -> Any:
    return b[0] * np.exp(-b[1] * x) + sum(h * np.exp(-((x - at) ** 2) / w**2) for h, at, w in b[2:].reshape(2, 3))


#: The problems that have each model. Nelson's has two predictors, and is that of the response's logarithm.
SHARED: dict[str, Callable[..., Any]] = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD Misra1a": lambda b, x: b[0] * (1 - np.exp(-b[1] * x)),
    "Chwirut1 Chwirut2": lambda b, x: np.exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": cycles,
    "Eckerle4": lambda b, x: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1 Gauss2 Gauss3": peaks,
    "Hahn1 Kirby2 Thurber": rational,
    "Lanczos1 Lanczos2 Lanczos3": lambda b, x: np.exp(-np.outer(x, b[1::2])) @ b[::2],
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * np.exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * np.exp(-x * b[3]) + b[2] * np.exp(-x * b[4]),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, time, heat: b[0] - b[1] * time * np.exp(-b[2] * heat),
    "Rat42": lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - np.arctan(b[2] / (x - b[3])) / np.pi,
}
MODELS = dict(sorted((name, model) for names, model in SHARED.items() for name in names.split()))


def read(path: Path) -> tuple[Any, Any, Any]:
    """The two starts, the certified parameters, and the columns of the data, of which the response is the first."""
    try:
        heading, _, table = path.read_text().rpartition("Data:")
        *starts, certified, _ = np.array([row.split() for row in re.findall(r"(?m)^ *b\d+ *=(.*)", heading)], float).T
        return starts, certified, np.loadtxt(table.splitlines()[1:]).T
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read {path} as one of NIST's files: {error}")


def fits(name: str, start: Any, columns: Any) -> list[Any]:
    model, (y, *predictors) = MODELS[name], columns
    f = gr.value_and_grad(lambda b, y, *predictors: model(b, *predictors) - y)
    data = (np.log(y) if name == "Nelson" else y, *predictors)
    with np.errstate(all="ignore"):  # the solver tries steps that overflow
        theirs = [least_squares(f.value, start, jac=f.jacobian, args=data, **options) for options in ({}, TIGHT)]
    return [f.least_squares(start, *data), *theirs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, found = parser.parse_args().folder, {}
    for name, (starts, certified, columns) in {name: read(folder / f"{name}.dat") for name in MODELS}.items():
        for k, start in enumerate(starts, 1):
            each = ((np.abs(fit.x / certified - 1).max(), fit.success, fit.nfev) for fit in fits(name, start, columns))
            found[f"{name}, start {k}"] = [(-np.log10(max(error, 10**-CERTIFIED)), *rest) for error, *rest in each]
    digits, successes, evaluations = np.transpose([*found.values()], (2, 0, 1))
    totals = {
        f"**{WANTED} digits**, of {len(found)}": digits >= WANTED,
        "**Success**": successes,
        "**Evaluations**": evaluations,
    }
    rows = [[fit, *(f"{number:.1f}" for number in row)] for fit, row in zip(found, digits, strict=True)]
    rows += [[title, *(f"{total:,.0f}" for total in table.sum(axis=0))] for title, table in totals.items()]
    print_table(["Fit", "`f.least_squares`", "scipy", "scipy, at 1e-15"], rows)
    sys.exit(int((digits[:, 0] < WANTED).any()))


if __name__ == "__main__":
    main()

"""scipy's special functions that are a few ops of the table."""

from functools import partial
from math import inf, nan, sqrt
from typing import Any

import numpy as np

from gradrace.tracing.array import apply, array, cast, contents
from gradrace.tracing.registry import traces

traces("log_expit")(lambda a: -apply("softplus", apply("mul", -1.0, a)))
traces("ndtr")(lambda a: 0.5 * apply("erfc", apply("mul", -sqrt(0.5), a)))
traces("erfcinv")(lambda a: -sqrt(0.5) * apply("ndtri", apply("mul", 0.5, a)))
traces("beta")(lambda a, b: apply("exp", apply("betaln", a, b)))
traces("loggamma")(lambda a: apply("gammaln", apply("where", apply("lt", a, 0), nan, a)))

#: At 0, `x ** _NEARLY_ONE` is 0 and has an infinite slope, which is how `x * log(y)` behaves in `x` where `y` is 0.
_NEARLY_ONE = 1 - 2.0**-20


def _times_a_logarithm(op: str, pole: float, x: Any, y: Any) -> Any:
    """`x * op(y)`, which is 0 where `x` is 0, unless `y` is NaN. The slope in `x` is `op(y)` there too."""
    if contents(x).traced is None and np.all(np.asarray(x, float)):
        return apply("mul", x, apply(op, y))
    is_idle = apply("where", x, False, apply("where", apply("le", y, pole), True, apply("le", inf, y)))
    product = apply("mul", x, apply(op, apply("where", is_idle, pole + 1, y)))
    if all(getattr(element, "_fixed", True) for element in array(x).flat):
        return product
    steep = apply("pow", apply("where", is_idle, x, 1.0), _NEARLY_ONE)
    return apply("where", is_idle, apply("where", apply("le", y, pole), 0.0 - steep, steep), product)


xlogy = traces("xlogy")(partial(_times_a_logarithm, "log", 0.0))
traces("xlog1py")(partial(_times_a_logarithm, "log1p", -1.0))


@traces("entr")
def entr(x: Any) -> Any:
    return apply("where", apply("lt", x, 0), -inf, 0.0 - xlogy(x, x))


@traces("rel_entr")
def rel_entr(x: Any, y: Any) -> Any:
    x, y = cast("f", x), cast("f", y)
    # At the origin the infinite slopes of the two terms would cancel, so the first gets a finite one.
    far = xlogy(x, apply("where", y, x, 2.0)) - xlogy(x, y)
    # Where `x` is near `y` their values cancel.
    gap, least = apply("sub", x, y), apply("minimum", x, y)
    is_near = apply("lt", abs(gap), least)
    near = x * apply("log1p", apply("where", is_near, gap, 0.0) / apply("where", is_near, y, 1.0))
    return apply("where", apply("lt", least, 0), inf, apply("where", is_near, near, far))

"""The edge cases on which an outside library's idiomatic ops follow another convention than ours, and those on which
our plain engines fall short of `rust-tuned`."""

#: In float32 the square in the slope overflows, or as in TensorFlow's arcsinh, the slope comes from the result.
_FAR_SLOPES = ["arcsinh(x) at -1e+30", "arccosh(x) at 1e+30", "arctan2(x, y) at 1e+30, 1e+30"]
#: In float32 the squares in the slope leave the range.
_FAR_HYPOT = ["hypot(x, y) at 3e+30, 4e+30", "hypot(x, y) at 3e-30, -4e-30"]

#: The slope comes from the rounded result, as y(1 - y), y + 1 or 1 - y², so it is 0 far out in a tail.
TAILS = {"sigmoid": "sigmoid(x) at 40", "expm1": "expm1(x) at -40", "tanh": "tanh(x) at 20"}

_TORCH_AND_JAX = [
    *_FAR_SLOPES,
    *TAILS.values(),
    # It takes log of the whole sum, not log1p of the rest, so a small term is lost.
    "logsumexp(x) at 0, -40",
    # In float32, 1 / (1 + exp(-x)) overflows to 0 where the result is subnormal.
    "sigmoid(x) at -100",
    # A zero adjoint is multiplied by the slope like any other, which gives NaN if that is infinite or NaN.
    "where(x > 0, sqrt(x), 0) at -1",
    "where(x > 0, softmax(log(x), x)[0], x) at -1",
    "0 * sqrt(x) at 0",
    "amax(sqrt(x), 1, 2) at 0",
    "logsumexp(x[0], logsumexp(x[1:])) at 0, -inf, -inf",
    # The kink of hypot has the slopes NaN, or a half each in jax. The slope of sinc cancels near 0.
    "hypot(x, y) at 0, 0",
    "sinc(x) at 9.53674e-07",
]

#: The slope is the exponential of a difference that cancels.
_FAR_LOG_NDTR = ["log_ndtr(x) at -40", "log_ndtr(x) at -1e+10"]

_TORCH = [
    *_TORCH_AND_JAX,
    *_FAR_LOG_NDTR,
    # floor passes on a zero, which meets the pole.
    "floor(sqrt(x) + 0.5) at 0",
    # Both are made of lgamma. So a pole below 0 is infinite, and large terms cancel.
    "gamma(x) at -2",
    "betaln(x, y) at 1e+10, 2",
]

_JAX = [
    *_TORCH_AND_JAX,
    # XLA flushes subnormals to zero on the CPU.
    "x*y at 4.94066e-324, 4",
    "exp(x) at -740",
    # The kink takes the slope of its right side.
    "abs(x) at 0",
    # maximum multiplies the adjoint by a mask, so an infinite one gives NaN to the operand not selected.
    "sqrt(maximum(x, 0)) at -1",
    # With a float exponent the slope is y * x**(y - 1), even where y is 0.
    "x**y at 0, 0",
    # In float32, lgamma misses its root by a few ulp of 1.
    "gammaln(x) at 1",
    *_FAR_LOG_NDTR,
    *_FAR_HYPOT,
    # These lose a few digits.
    "sinh(x) at 80",
    "cosh(x) at -80",
    # The pole is NaN, and in float32 the slopes leave the range.
    "digamma(x) at 0",
    "digamma(x) at 1e+30",
    "betaln(x, y) at 1e-10, 1e-10",
]

_CASADI = [
    # The slope of tanh is 1 - y², and logsumexp takes log of the whole sum.
    "tanh(x) at 20",
    "logsumexp(x) at 0, -40",
    # fmax multiplies the adjoint by a mask.
    "amax(sqrt(x), 1, 2) at 0",
    "sqrt(maximum(x, 0)) at -1",
    # The slopes of a power are the textbook's, even at 0.
    "x**y at 0, 1",
    "x**y at 0, 0",
    # fmax and fmin drop a NaN, as C's do.
    *(f"{op}(x, y) at {x}" for op in ("maximum", "minimum") for x in ("nan, 1", "1, nan")),
    "amax(x) at 1, nan, 2",
    # The kink of hypot has the slopes NaN.
    "hypot(x, y) at 0, 0",
]

_CPPAD = [
    # The slopes of tanh and expm1 come from the result, and logsumexp takes log of the whole sum.
    TAILS["tanh"],
    TAILS["expm1"],
    "logsumexp(x) at 0, -40",
    # CondExp gives the first operand the whole adjoint at a tie, and drops a NaN in a later one.
    *(f"{op}(x, y) at {x}" for op in ("maximum", "minimum") for x in ("2, 2", "1, nan")),
    *(f"amax(x) at {x}" for x in ("7, 7, 7, 7", "2, -inf, 1, 2", "1, nan, 2")),
    "amin(x) at 0, 0, 5, 0",
    # At a base of 0, a constant exponent gives the slope 0, and a variable one goes through log(0).
    "x**0.5 at 0",
    "cbrt(x) at 0",
    "x**y at 0, 1",
    "x**y at 0, 0",
    # atan2 ignores the sign of a zero, and divides zeros and infinities.
    *(f"arctan2(x, y) at {x}" for x in ("-0, -2", "0, 0", "inf, -inf")),
]

_DRJIT = [
    *_FAR_SLOPES,
    *_FAR_HYPOT,
    # Its sin, cos and tan are made for angles under 8192. Far beyond, a sine is not even between -1 and 1.
    *(f"{op}(x) at 1e+10" for op in ("sin", "cos", "tan")),
    # atan2 ignores the sign of a zero, and divides infinities.
    "arctan2(x, y) at -0, -2",
    "arctan2(x, y) at inf, -inf",
    # erf drops a NaN.
    "erf(x) at nan",
    # exp has no subnormal results.
    "sigmoid(x) at -100",
    "exp(x) at -740",
    # One operand takes the whole adjoint at a tie, and an infinite one is multiplied by a mask.
    "maximum(x, y) at 2, 2",
    "minimum(x, y) at 2, 2",
    "sqrt(maximum(x, 0)) at -1",
    # A power is exp2(y * log2(x)), unless y is a whole constant.
    "x**0.5 at 0",
    "kink(x) at 0",
    "erfinv(x) at 1",
    "ndtri(x) at 0",
    "x**y at -2, 3",
    "x**y at 0, 1",
    "x**y at 0, 0",
]

_JAX_SCAN = [
    # It skips a zero adjoint.
    *(name for name in _JAX if not name.startswith(("where", "0 *", "logsumexp(x[0]", "amax"))),
    # Slopes are saved as numbers, so an infinite adjoint times a slope of zero is NaN.
    "sqrt(where(x > 0, x, 0)) at -1",
    # Every exponent is a float.
    "x**0 at 0",
]

_TENSORFLOW = [
    *_FAR_SLOPES,
    # A tail is lost, as in torch.
    "sigmoid(x) at 40",
    "sigmoid(x) at -100",
    "tanh(x) at 20",
    "logsumexp(x) at 0, -40",
    # Its kernels flush subnormals to zero.
    "x*y at 4.94066e-324, 4",
    "exp(x) at -740",
    # The first operand takes the whole adjoint at a tie.
    "maximum(x, y) at 2, 2",
    "minimum(x, y) at 2, 2",
    # Zero times an infinite or NaN slope.
    "where(x > 0, softmax(log(x), x)[0], x) at -1",
    "logsumexp(x[0], logsumexp(x[1:])) at 0, -inf, -inf",
    "x**0 at 0",
    "x**y at 0, 0",
    # erfinv goes through ndtri, which loses a tiny operand. In float32 the slope of digamma underflows.
    "erfinv(x) at -1e-30",
    "digamma(x) at 1e+30",
]

DEPARTURES = {
    "torch": _TORCH,
    "torch-compile": _TORCH,
    "jax": _JAX,
    "jax-jit": _JAX,
    "jax-scan": _JAX_SCAN,
    "tensorflow": _TENSORFLOW,
    "casadi": _CASADI,
    "cppad": _CPPAD,
    "symjit": ["gamma(x) at 0"],  # the pole is NaN
    "drjit": _DRJIT,
    # As torch, but that tanh and logsumexp keep their tails, and maximum multiplies the adjoint by a mask.
    "autograd": [
        *(name for name in _TORCH_AND_JAX if not name.startswith(("tanh", "logsumexp"))),
        "sqrt(maximum(x, 0)) at -1",
        "sinc(x) at 0",  # the slope is 0 / 0
    ],
}

#: Each of those must occur in some dtype and mode. These may.
ON_SOME_CPUS = {
    # In a batch of float32, softmax rounds a result of 1 down where Eigen approximates a reciprocal.
    "tensorflow": ["softmax(x)[0] at 0, -inf"],
}

#: The cases of test_poles.py. A plain engine has one rule, that an op whose adjoint is 0 contributes nothing.
PLAIN_AT_POLES = [
    # An infinite adjoint times a slope of 0, or two that cancel, is NaN.
    *("zero data over a parameter", "zero data under a root", "zero data in a dot product"),
    *("x - x", "x + -x", "a root less itself", "a 3-norm", "a norm by hand"),
    *("slopes that cancel", "the logarithm of a tail", "terms of two orders", "a tie under a root"),
    "the same below",
    # An adjoint that is 0 at this point alone drops its path.
    *("a root, squared", "the same in a branch", "the same under a maximum", "the same from above"),
    *("the cosine of a root", "a root of a power", "terms that cancel outside the domain", "a zero constant"),
    *("a product through logarithms", "parallel resistors", "a weight of zero", "the same in a softmax"),
    *("odds", "a Hill curve", "a softplus by hand", "an infinite slope", "too little is known"),
    *("a state that cannot be reached", "a kink after a pole", "a smooth term beside a pole"),
    *("a tie that parts late", "the same among three"),
    # So does the guard that the tracer puts in a norm.
    *("the norm of a root", "a cusp"),
    # The decomposition of `arctan2` has no rule for zeros or infinities that meet.
    *("an angle of two underflows", "an angle of two overflows", "a phase that has died away, beside a pole"),
    *("an angle of zero data", "an angle that jumps"),
    # A root, a logarithm or a quotient has the slope 0 at an infinity, whether that is a true one or an overflow.
    *("an overflow beside a pole", "a log-sum-exp far out", "an overflow in a divisor", "logarithms over zero data"),
    *("the ratio of two infinities", "the same from zero data", "the same in a log-sum-exp", "the same with weights"),
]

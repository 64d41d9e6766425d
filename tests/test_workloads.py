"""The real workloads are the mathematics that they claim, at the size asked for, with gradients that can be checked.

Each `expected_*` states a scenario's mathematics anew in numpy or scipy. It takes the scenario's numbers, and none
of its code.
"""

import itertools
import math

import numpy as np
import pytest
from scipy import integrate, linalg, signal, spatial, special, stats

import gradrace as gr
from gradrace.conformance import oracle
from gradrace.conformance.accuracy import TOLERANCE, relative_error
from gradrace.scenarios import SCENARIOS, simulation


def expected_mlp(w1, b1, w2, b2, w3, b3, features, labels):
    chances = [special.softmax(w3.T @ np.tanh(w2.T @ np.tanh(w1.T @ row + b1) + b2) + b3) for row in features]
    return -np.mean([np.log(chance[label]) for chance, label in zip(chances, labels, strict=True)])


def expected_lstm(embedding, w, b, h, c, w_out, b_out, text):
    on_input, on_state = (np.hsplit(half, 4) for half in np.vsplit(w, 2))
    total = 0
    for this, following in itertools.pairwise(text):
        x = np.eye(len(embedding))[this] @ embedding
        i, f, g, o = (x @ u + h @ v + bias for u, v, bias in zip(on_input, on_state, np.split(b, 4), strict=True))
        c = special.expit(f) * c + special.expit(i) * np.tanh(g)
        h = special.expit(o) * np.tanh(c)
        total -= special.log_softmax(h @ w_out + b_out)[following]
    return total / (len(text) - 1)


def expected_linreg(slopes, intercept, features, targets):
    design = np.column_stack([features, np.ones(len(features))])
    return np.linalg.norm(design @ np.append(slopes, intercept) - targets) ** 2 / len(targets)


def expected_bpr(users, items, user, liked, other):
    scores = users @ items.T
    return -np.log(special.expit(scores[user, liked] - scores[user, other])).mean()


def expected_gmm(alpha, means, q, lower, points):
    d, gamma, m = points.shape[1], 1.5, 2
    density, prior = 0, 0
    for weight, mean, log_diagonal, below in zip(special.softmax(alpha), means, q, lower, strict=True):
        factor = np.diag(np.exp(log_diagonal))
        factor[np.tril_indices(d, -1)] = below
        precision = factor.T @ factor
        density += weight * stats.multivariate_normal.pdf(points, mean, np.linalg.inv(precision))
        prior += stats.wishart.logpdf(precision, d + m + 1, np.eye(d) / gamma**2)
    return np.log(density).sum() + prior


def lotka_volterra(state, rates):
    a, b, c, d = rates
    return np.array([a, -c]) * state + np.array([-b, d]) * state.prod()


def expected_ode(rates, start, dt, observed):
    """RK4 from its Butcher tableau."""
    tableau, weights = np.diag([0.5, 0.5, 1], -1), np.array([1, 2, 2, 1]) / 6
    state, total = start, 0
    for seen in observed:
        slopes = np.zeros((4, 2))
        for stage in range(4):
            slopes[stage] = lotka_volterra(state + dt * tableau[stage] @ slopes, rates)
        state = state + dt * weights @ slopes
        total += ((state - seen) ** 2).sum()
    return total / len(observed)


def expected_heston(contract, dynamics, shocks):
    (spot, strike, rate, expiry), (sigma, long_sigma, kappa, xi, rho) = contract, dynamics
    dt, n = expiry / len(shocks), shocks.shape[2]
    prices, v = np.full(n, spot), np.full(n, sigma**2)
    for dw in np.linalg.cholesky([[1, rho], [rho, 1]]) @ shocks * np.sqrt(dt):
        prices = prices * np.exp((rate - v / 2) * dt + np.sqrt(v) * dw[0])
        v = np.clip(v + kappa * (long_sigma**2 - v) * dt + xi * np.sqrt(v) * dw[1], 1e-4, None)
    return np.exp(-rate * expiry) * np.clip(prices - strike, 0, None).mean()


def expected_trace_matmul(a, b, left=None, right=None):
    return np.trace(a @ b if left is None else np.linalg.multi_dot([left, a, b, right]))


def expected_llsq(x, t):
    assert t == pytest.approx(np.linspace(-1, 1, len(t)), abs=1e-7)
    total = 0
    for at in t.tolist():
        total += ((at > 0) - (at < 0) - sum(weight * at**j for j, weight in enumerate(x.tolist()))) ** 2
    return total / 2


def expected_ba(cameras, points, weights, camera, point, features):
    matrices, total = spatial.transform.Rotation.from_rotvec(cameras[:, :3]).as_matrix(), 0
    for i, (w, seen) in enumerate(zip(weights, features, strict=True)):
        c, j = i % len(cameras), i % len(points)
        assert (camera[i], point[i]) == (c, j)
        x, y, depth = matrices[c] @ (points[j] - cameras[c, 3:6])
        assert depth > 1
        f, u0, v0, k1, k2 = cameras[c, 6:]
        radius = math.hypot(x, y) / depth
        scale = f * (1 + k1 * radius**2 + k2 * radius**4) / depth
        total += (w * math.dist((scale * x + u0, scale * y + v0), seen)) ** 2 + (1 - w * w) ** 2
    return total


def expected_garch(mean, omega, alpha, beta, returns, first_variance):
    """The variance is a linear filter of the squared shocks."""
    driving = np.append(first_variance, omega + alpha * (returns[:-1] - mean) ** 2)
    return -stats.norm.logpdf(returns, mean, np.sqrt(signal.lfilter([1], [1, -beta], driving))).sum()


def hky(lengths, kappa, logits):
    """The bases' frequencies, and each branch's matrix as the exponential of the rates."""
    frequencies = special.softmax(logits)
    rates = np.array([[0, kappa, 1, 1], [kappa, 0, 1, 1], [1, 1, 0, kappa], [1, 1, kappa, 0]]) * frequencies
    rates -= np.diag(rates.sum(axis=1))
    return frequencies, linalg.expm(lengths[:, None, None] * rates / -(frequencies @ np.diag(rates)))


def expected_phylogeny(lengths, kappa, logits, tips, joins):
    """From the root down, in logarithms."""
    frequencies, matrices = hky(lengths, kappa, logits)
    children = {node: pair for node, *pair in joins.tolist()}

    def below(node):
        if node < len(tips):
            return np.log(tips[node])
        return sum(np.logaddexp.reduce(below(child)[:, None] + np.log(matrices[child]), 2) for child in children[node])

    return special.logsumexp(below(len(lengths)), b=frequencies, axis=1).sum()


def expected_hierarchical(population, offsets, slopes, features, group, counts):
    intercept, shape_intercept, spread = *population[:2], np.exp(population[2])
    mean, shape = np.exp(features @ slopes + [intercept, shape_intercept]).T
    mean = mean * np.exp(spread * offsets)[group]
    priors = [(stats.norm(0, 5), population[:2]), (stats.halfnorm, spread), (stats.norm, offsets), (stats.norm, slopes)]
    prior = sum(np.sum(law.logpdf(x) - law.logpdf(0)) for law, x in priors) + np.log(spread)
    return stats.nbinom.logpmf(counts, shape, shape / (shape + mean)).sum() + prior


EXPECTED = {
    "garch": expected_garch,
    "phylogeny": expected_phylogeny,
    "hierarchical": expected_hierarchical,
    "mlp": expected_mlp,
    "lstm": expected_lstm,
    "linreg": expected_linreg,
    "bpr": expected_bpr,
    "gmm": expected_gmm,
    "ode": expected_ode,
    "heston": expected_heston,
    "quadratic": lambda x, a, b, c: np.einsum("i,ij,j", x, a, x) + (b * x).sum() + c,
    "trace-matmul": expected_trace_matmul,
    "trace-chain": lambda matrices, spins: np.trace(np.linalg.multi_dot([np.eye(len(matrices[0])), *matrices[spins]])),
    "llsq": expected_llsq,
    "lse": lambda x: math.log(math.fsum(map(math.exp, x))),
    "ba": expected_ba,
    "kmeans": lambda centroids, points: sum(min(math.dist(p, c) ** 2 for c in centroids) for p in points),
}
#: By their specifications, these have an input for each term or observation, and these have nothing to draw.
UNCAPPED, UNSEEDED = {"lse", "ba"}, {"llsq", "lse"}


def points(workload, n):
    """Points that float32 holds exactly: the box's two extreme corners, then others inside it."""
    offsets = np.random.default_rng(0).uniform(-1, 1, (n, len(workload.centre)))
    offsets[0], offsets[1] = -1, 1
    return (workload.centre + workload.radius * offsets).astype("float32").astype(float)


def expected(name, workload, x):
    parts = np.split(x, np.cumsum([np.prod(shape, dtype=int) for shape in workload.shapes.values()])[:-1])
    arrays = {key: part.reshape(shape) for (key, shape), part in zip(workload.shapes.items(), parts, strict=True)}
    return EXPECTED[name](**arrays, **workload.data)


@pytest.fixture(scope="module", params=itertools.product(EXPECTED, (100, 1000, 10_000, 100_000)), ids=str)
def problem(request):
    name, size = request.param
    workload = SCENARIOS[name].build(size, 0)
    graph = workload.trace()
    assert 0.75 * size <= graph.size <= 1.25 * size and (graph.n_inputs <= 2000 or name in UNCAPPED)
    return name, workload, graph


def test_every_ranked_scenario_is_stated_again_here():
    assert {name for name, scenario in SCENARIOS.items() if scenario.ranked} - {"chain", "random"} == set(EXPECTED)


def test_value_and_gradient_match_an_independent_statement(problem):
    name, workload, graph = problem
    x = points(workload, 3)[2]
    value, grad = gr.compile(graph, "c")(x)
    assert value == pytest.approx(expected(name, workload, x), rel=1e-11)
    step = 1e-6 * workload.radius * np.random.default_rng(1).normal(size=len(x))
    difference = (expected(name, workload, x + step) - expected(name, workload, x - step)) / 2
    assert abs(grad @ step - difference) < 1e-5 * np.linalg.norm(grad * step)


def test_every_op_has_a_path_to_the_output_and_none_is_repeated(problem):
    _, _, graph = problem
    read = np.zeros(graph.n_values, bool)
    read[graph.operands] = True  # by a later op, so all paths end at the one result that nothing reads
    assert [n for n in np.flatnonzero(~read) if n >= graph.results[0]] == list(graph.outputs)
    assert len(set(graph)) == len(graph)


def test_the_gradient_is_alive_and_float32_has_room_to_spare(problem):
    name, workload, graph = problem
    X = points(workload, 32)
    if name == "llsq":
        X = X[1:]  # this corner is the polynomial 0, where symmetry cancels the slopes of the even powers
    singles, doubles = (gr.compile(graph, "c", dtype).batch(X) for dtype in ("float32", "float64"))
    for value32, grad32, value, grad in zip(*singles, *doubles, strict=True):
        largest = np.abs(grad).max()
        assert largest > min(1e-4, 0.5 / len(grad))  # the slopes of `lse` add up to 1
        assert np.mean(np.abs(grad) > 1e-6 * largest) > 0.8
        assert max(relative_error(value32, value), relative_error(grad32, grad)) < TOLERANCE["float32"] / 5


@pytest.mark.parametrize("name", EXPECTED)
def test_float64_passes_the_oracle_with_room_to_spare(name):
    workload = SCENARIOS[name].build(1000, 1)
    graph, x = workload.trace(), points(workload, 3)[2]
    answer, (value, grad) = oracle.evaluate(graph, x.tolist()), gr.compile(graph, "c")(x)
    assert max(relative_error(value, answer.value), relative_error(grad, answer.grad)) < TOLERANCE["float64"] / 1000


@pytest.mark.parametrize("name", EXPECTED)
def test_the_size_is_as_asked(name):
    for seed, size in enumerate([*np.geomspace(100, 5000, 30).astype(int).tolist(), 10_000, 30_000]):
        graph = SCENARIOS[name].build(size, seed).trace()
        assert 0.75 * size <= graph.size <= 1.25 * size, size
        assert graph.n_inputs <= 2000 or name in UNCAPPED, size


@pytest.mark.parametrize("name", EXPECTED)
def test_the_extreme_sizes(name):
    assert len(SCENARIOS[name].build(1, 0).trace()) < 100
    assert len(SCENARIOS[name].build(1_000_000, 0).centre) <= 2000 or name in UNCAPPED


@pytest.mark.parametrize("name", ["lstm", "bpr", "ode", "trace-chain", "phylogeny"])
def test_a_million_ops_where_the_data_could_run_out_or_errors_build_up(name):
    workload = SCENARIOS[name].build(1_000_000, 0)
    graph = workload.trace()
    assert 950_000 <= graph.size <= 1_050_000
    value, grad = gr.compile(graph, "c")(workload.centre)
    value32, grad32 = gr.compile(graph, "c", "float32")(workload.centre)
    assert max(relative_error(value32, value), relative_error(grad32, grad)) < TOLERANCE["float32"] / 5


@pytest.mark.parametrize("name", EXPECTED)
def test_a_seed_fixes_the_problem(name):
    first, again, other = (SCENARIOS[name].build(2000, seed) for seed in (0, 0, 2**40))
    assert first.trace() == again.trace()
    assert (first.trace() == other.trace()) == (name in UNSEEDED)
    assert np.array_equal(first.centre, again.centre)


def test_trace_matmul_at_450_is_the_articles():
    workload = SCENARIOS["trace-matmul"].build(450, 0)
    a, b = workload.centre.reshape(2, 30, 30)
    value, grad = gr.compile(workload.trace(), "c")(workload.centre)
    assert value == pytest.approx(np.trace(a @ b))
    assert np.array_equal(grad.reshape(2, 30, 30), [b.T, a.T])


def test_lse_is_made_of_primitives_and_its_slopes_are_the_softmax():
    graph, x = SCENARIOS["lse"].build(100, 0).trace(), np.linspace(990, 1000, 39)
    assert {op for op, _ in graph} == {"amax", "stop_gradient", "sub", "exp", "sum", "log", "add"}
    assert gr.compile(graph, "c")(x)[1] == pytest.approx(special.softmax(x), rel=1e-13, abs=0)


def test_phylogeny_is_the_sum_over_all_states_of_the_ancestors():
    workload = SCENARIOS["phylogeny"].build(1500, 2)
    x, tips, joins = points(workload, 3)[2], workload.data["tips"], workload.data["joins"]
    frequencies, matrices = hky(x[:-5], x[-5], x[-4:])
    n, likelihoods = len(tips), 0
    assert n == 5
    for ancestors in itertools.product(range(4), repeat=n - 1):
        chance = frequencies[ancestors[-1]]
        for node, *children in joins:
            for child in children:
                row = matrices[child, ancestors[node - n]]
                chance = chance * (tips[child] @ row if child < n else row[ancestors[child - n]])
        likelihoods += chance
    assert gr.compile(workload.trace(), "c")(x)[0] == pytest.approx(np.log(likelihoods).sum(), rel=1e-12)


def test_ode_follows_the_differential_equation():
    workload = SCENARIOS["ode"].build(50_000, 0)
    (rates, start), observed = np.split(workload.centre, [4]), workload.data["observed"]
    times = workload.data["dt"] * np.arange(len(observed) + 1)
    path = integrate.odeint(lambda state, _: lotka_volterra(state, rates), start, times, rtol=1e-12, atol=1e-12)
    assert workload.fn(workload.centre) == pytest.approx(((path[1:] - observed) ** 2).sum(1).mean(), rel=1e-8)


def test_heston_with_a_steady_variance_has_black_and_scholes_greeks():
    spot, strike, rate, expiry, sigma = 1.0, 0.9, 0.03, 1.0, 0.2
    shocks = np.zeros((1, 2, 4000))
    shocks[0, 0] = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    graph = gr.trace(lambda x: simulation.call_price(x[:4], x[4:], shocks), 9)
    price, greeks = gr.compile(graph, "c")([spot, strike, rate, expiry, sigma, sigma, 2.0, 0.0, 0.0])
    d1 = (np.log(spot / strike) + rate * expiry) / sigma + sigma / 2
    delta, vega = stats.norm.cdf(d1), spot * stats.norm.pdf(d1)
    assert price == pytest.approx(spot * delta - strike * np.exp(-rate) * stats.norm.cdf(d1 - sigma), rel=2e-3)
    assert greeks[[0, 4]] == pytest.approx([delta, vega], rel=2e-3)


def test_heston_takes_both_sides_of_its_branches():
    workload, taken = SCENARIOS["heston"].build(100_000, 0), {"maximum": set(), "where": set()}

    def maximum(a, b):
        taken["maximum"].add(a > b)
        return max(a, b)

    def where(condition, a, b):
        taken["where"].add(bool(condition))
        return a if condition else b

    rules = {op: getattr(np, op) for op in ("add", "exp", "log", "sqrt", "pow")}
    rules |= {"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "lt": np.less}
    workload.trace().interpret(rules | {"sum": lambda *a: sum(a), "maximum": maximum, "where": where}, workload.centre)
    assert taken == {"maximum": {False, True}, "where": {False, True}}

"""Fit a Gaussian process to noisy samples of a wave, by the gradient of its marginal likelihood in plain numpy."""

import numpy as np
from scipy.optimize import minimize

import gradrace as gr


def negative_log_likelihood(logs, t, y):
    amplitude, length, noise = np.exp(logs)
    covariance = amplitude**2 * np.exp(-0.5 * (np.subtract.outer(t, t) / length) ** 2) + noise**2 * np.eye(len(t))
    factor = np.linalg.cholesky(covariance)
    whitened = np.linalg.solve(factor, y)
    return 0.5 * (whitened @ whitened) + np.sum(np.log(np.diag(factor))) + 0.5 * len(t) * np.log(2 * np.pi)


def main():
    t = np.linspace(0, 10, 60)
    y = np.sin(t) + np.random.default_rng(0).normal(0, 0.1, t.shape)

    f = gr.value_and_grad(negative_log_likelihood)
    fit = minimize(f, np.zeros(3), args=(t, y), jac=True, method="L-BFGS-B", bounds=[(-5, 5)] * 3)
    print("amplitude {:.1f}, length scale {:.1f}, noise {:.1f}".format(*np.exp(fit.x)))


if __name__ == "__main__":
    main()

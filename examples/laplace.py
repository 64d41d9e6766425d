"""A Laplace approximation: fit the mean and the spread of 30 groups' Poisson rates, with their effects integrated out.

The approximate marginal likelihood holds a mode and a Hessian, so its gradient is a third derivative of the model.
"""

import numpy as np

import gradrace as gr


def joint(effects, mean, log_spread, counts):
    """The negative log-density of the effects and the counts, but for constants."""
    log_rates = mean + effects[:, None]
    prior = np.sum((effects / np.exp(log_spread)) ** 2 / 2 + log_spread)
    return prior + np.sum(np.exp(log_rates) - counts * log_rates)


inner = gr.value_and_grad(joint)


def marginal(theta, counts):
    """The groups are independent, so the Hessian is diagonal, and its product with ones is all of it."""
    effects, ones = np.log(counts.mean(axis=1) + 0.5) - theta[0], np.ones(len(counts))
    for _ in range(6):  # Newton's method
        effects = effects - inner(effects, *theta, counts)[1] / inner.hvp(effects, ones, *theta, counts)
    return inner.value(effects, *theta, counts) + np.sum(np.log(inner.hvp(effects, ones, *theta, counts))) / 2


def main():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(1.5 + rng.normal(0, 0.7, (30, 1))), (30, 8)).astype(float)

    f = gr.value_and_grad(marginal)
    mean, log_spread = theta = f.minimize(np.zeros(2), counts).x
    errors = np.sqrt(np.diag(np.linalg.inv(f.hessian(theta, counts))))
    print(f"mean {mean:.3f} ± {errors[0]:.3f}, log of the spread {log_spread:.3f} ± {errors[1]:.3f}")


if __name__ == "__main__":
    main()

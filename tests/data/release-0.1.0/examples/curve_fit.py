"""Fit a damped wave to noisy samples with scipy, which takes the residuals and their Jacobian from gradrace."""

import numpy as np
from scipy.optimize import least_squares

import gradrace as gr


def wave(p, t):
    amplitude, decay, frequency, phase = p
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


def residuals(p, t, y):
    return wave(p, t) - y


def main():
    t = np.linspace(0, 6, 200)
    y = wave([2.0, 0.4, 3.0, 0.5], t) + np.random.default_rng(0).normal(0, 0.02, t.shape)

    f = gr.value_and_grad(residuals)
    fit = least_squares(f.value, [1.0, 1.0, 2.5, 0.0], jac=f.jacobian, args=(t, y))
    print("amplitude {:.1f}, decay {:.1f}, frequency {:.1f}, phase {:.1f}".format(*fit.x))


if __name__ == "__main__":
    main()

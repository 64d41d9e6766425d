"""Fit a damped wave to noisy samples by least squares."""

import numpy as np

import gradrace as gr


def wave(p, t):
    amplitude, decay, frequency, phase = p
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


def residuals(p, t, y):
    return wave(p, t) - y


def main():
    t = np.linspace(0, 6, 200)
    y = wave([2.0, 0.4, 3.0, 0.5], t) + np.random.default_rng(0).normal(0, 0.02, t.shape)

    fit = gr.value_and_grad(residuals).least_squares([1.0, 1.0, 2.5, 0.0], t, y)
    print("amplitude {:.1f}, decay {:.1f}, frequency {:.1f}, phase {:.1f}".format(*fit.x))


if __name__ == "__main__":
    main()

"""Sample a hierarchical model with Hamiltonian Monte Carlo. Its parameters are a dict, and so are its data.

Each group has a mean of its own, drawn from a population whose mean and spread are unknown, as is the noise.
"""

import numpy as np

import gradrace as gr


def log_normal(x, mean, log_scale):
    return np.sum(-0.5 * ((x - mean) / np.exp(log_scale)) ** 2 - log_scale)


def log_posterior(p, data):
    prior = log_normal(p["mean"], 0, np.log(10)) + log_normal(p["log_spread"], 0, 0) + log_normal(p["log_noise"], 0, 0)
    groups = log_normal(p["groups"], p["mean"], p["log_spread"])
    return prior + groups + log_normal(data["y"], p["groups"][data["group"]], p["log_noise"])


def simulate(rng, n_groups=12, n_each=8):
    group = np.repeat(np.arange(n_groups), n_each)
    return {"group": group, "y": rng.normal(rng.normal(3.0, 2.0, n_groups)[group], 1.0)}


def moved(tree, step, direction):
    return {name: tree[name] + step * direction[name] for name in tree}


def kinetic(momentum):
    return 0.5 * sum(np.sum(part**2) for part in momentum.values())


def sample(f, p, data, rng, n_draws, n_steps=20):
    value, grad = f(p, data)
    for _ in range(n_draws):
        step = rng.uniform(0.04, 0.08)
        momentum = {name: rng.normal(size=np.shape(part)) for name, part in p.items()}
        energy, new, new_grad = kinetic(momentum) - value, p, grad
        for _ in range(n_steps):
            momentum = moved(momentum, step / 2, new_grad)
            new = moved(new, step, momentum)
            new_value, new_grad = f(new, data)
            momentum = moved(momentum, step / 2, new_grad)
        if np.log(rng.uniform()) < energy - (kinetic(momentum) - new_value):
            p, value, grad = new, new_value, new_grad
        yield p


def main():
    rng = np.random.default_rng(0)
    data = simulate(rng)
    f = gr.value_and_grad(log_posterior, static='data["group"]')  # these integers index, so they are no data
    start = {"mean": 0.0, "log_spread": 0.0, "log_noise": 1.0, "groups": np.zeros(12)}
    draws = list(sample(f, start, data, rng, 1700))[200:]
    for name in ("mean", "log_spread", "log_noise"):
        values = [p[name] for p in draws]
        print(f"{name}: {np.mean(values):.3f} +- {np.std(values):.3f}")


if __name__ == "__main__":
    main()

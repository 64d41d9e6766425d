"""Use a gradrace function as one op of a jax model, which learns the rates of three epidemics from their courses."""

import jax
import jax.numpy as jnp
import numpy as np

import gradrace as gr


def as_jax(f, *args):
    """`f.value(x, *args)` as a function of a jax array `x`, with its dtype. The `args` are plain values.

    It works under `jit`, `grad` and `vmap`. jax refuses a second derivative, as a callback has none.
    """

    def call(method, shape, x, *more):
        like = jax.ShapeDtypeStruct(shape, jnp.result_type(x, float))

        def on_host(*arrays):
            return np.asarray(method(*map(np.asarray, arrays), *args), like.dtype)

        return jax.pure_callback(on_host, like, x, *more, vmap_method="sequential")

    @jax.custom_vjp
    def value(x):
        return call(f.value, f.graph(np.ones(jnp.shape(x)), *args).output_shape, x)

    def pullback(x, v):
        return (call(lambda *given: f.vjp(*given)[1], jnp.shape(x), x, v),)

    value.defvjp(lambda x: (value(x), x), pullback)
    return value


def epidemic(rates, days):
    """The share of people who are ill on each day. Such a loop of small steps suits a graph."""
    healthy, ill, shares = 0.99, 0.01, []
    for _ in range(days):
        for _ in range(4):
            infected, recovered = rates[0] * healthy * ill / 4, rates[1] * ill / 4
            healthy, ill = healthy - infected, ill + infected - recovered
        shares.append(ill)
    return shares


def main():
    simulate = jax.vmap(as_jax(gr.value_and_grad(epidemic, static="days"), 40))
    observed = simulate(jnp.array([[0.4, 0.1], [0.5, 0.1], [0.6, 0.2]]))

    def loss(log_rates):
        return jnp.sum((simulate(jnp.exp(log_rates)) - observed) ** 2)

    @jax.jit
    def step(log_rates):
        return log_rates - 0.1 * jax.grad(loss)(log_rates)

    log_rates = jnp.log(jnp.array([[0.45, 0.15]] * 3))
    for _ in range(200):
        log_rates = step(log_rates)
    print("; ".join("infection {:.2f}, recovery {:.2f}".format(*rates) for rates in np.exp(log_rates)))


if __name__ == "__main__":
    main()

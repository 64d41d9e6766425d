"""Many starts of a quantum circuit."""

from typing import Any

import numpy as np
from circuit_starts import energy, entangler, hamiltonian, prepared, rotated

import gradrace as gr
from searches import Job, by_scipy, in_numpy, load_jax


def by_hand(flat: Any, qubits: int) -> tuple[float, Any]:
    """The adjoint method: the gates are undone one by one, on the state and on its adjoint."""
    angles = flat.reshape(-1, qubits)
    state, signs, grad = prepared(angles), entangler(qubits).ravel(), np.empty(angles.shape)
    both = np.stack([state, hamiltonian(state)]).reshape(2, -1)
    value, cos, sin = both[0] @ both[1], np.cos(angles / 2), np.sin(angles / 2)
    for layer in reversed(range(len(angles))):
        both = both * signs
        for qubit in reversed(range(qubits)):
            down, up, c, s = both[:, ::2], both[:, 1::2], cos[layer, qubit], sin[layer, qubit]
            grad[layer, qubit] = up[1] @ down[0] - down[1] @ up[0]
            both = np.concatenate([c * down + s * up, c * up - s * down], axis=1)
    return value, grad.ravel()


def by_jax(starts: Any, qubits: int) -> list[float]:
    """The layers are a `scan`, so that it compiles one."""
    jax, signs = load_jax(), entangler(qubits)

    def layer(state: Any, angles: Any) -> tuple[Any, None]:
        for angle in angles:
            state = rotated(state, angle, jax.numpy)
        return state * signs, None

    def loss(angles: Any) -> Any:
        state = jax.lax.scan(layer, np.eye(1, signs.size).reshape(signs.shape), angles.reshape(-1, qubits))[0]
        return (state * hamiltonian(state, jax.numpy)).sum()

    f = in_numpy(jax.jit(jax.value_and_grad(loss)))
    return [by_scipy(f, start) for start in starts]


def job(layers: int, qubits: int, count: int = 64) -> Job:
    starts = np.random.default_rng(0).uniform(-np.pi, np.pi, (count, layers * qubits))

    def loss(angles: Any) -> Any:
        """scipy's inputs are flat."""
        return energy(angles.reshape(layers, qubits))

    ready = gr.value_and_grad(loss)
    ready.batch(starts), ready(starts[0])

    def each(way: Any) -> list[float]:
        f = gr.value_and_grad(loss)
        return [way(f, start) for start in starts]

    ways = {
        "`batch_minimize`": lambda: gr.value_and_grad(loss).batch_minimize(starts).fun,
        "`minimize` for each": lambda: each(lambda f, start: f.minimize(start).fun),
        "scipy on `f`": lambda: each(by_scipy),
        "scipy on numpy by hand": lambda: [by_scipy(by_hand, start, qubits) for start in starts],
        "scipy on jax": lambda: by_jax(starts, qubits),
        "`batch_minimize`, compiled already": lambda: ready.batch_minimize(starts).fun,
        "scipy on `f`, compiled already": lambda: [by_scipy(ready, start) for start in starts],
    }
    size = ready.graph(starts[0]).size
    return Job(f"{count} starts of a circuit: {size:,.0f} ops, with {layers * qubits} angles", "start", count, ways)

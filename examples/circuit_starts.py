"""Find the ground state of a chain of spins with a simulated quantum circuit, from many starts at once."""

import numpy as np

import gradrace as gr


def spins(qubits):
    """Each qubit's Z, in each basis state."""
    return 1 - 2 * np.indices((2,) * qubits)


def entangler(qubits):
    """The signs of a controlled Z between all neighbours."""
    z = spins(qubits)
    return np.where((z[:-1] < 0) & (z[1:] < 0), -1.0, 1.0).prod(axis=0)


def hamiltonian(state, library=np):
    """The transverse-field Ising model, applied to a state."""
    z = spins(state.ndim)
    return -(z[:-1] * z[1:]).sum(axis=0) * state - sum(library.flip(state, qubit) for qubit in range(state.ndim))


def rotated(state, angle, library=np):
    """The first qubit turns about Y, and becomes the last."""
    cos, sin = library.cos(angle / 2), library.sin(angle / 2)
    return library.stack([cos * state[0] - sin * state[1], sin * state[0] + cos * state[1]], axis=-1)


def prepared(angles):
    """`angles` has a row for each layer, and a column for each qubit."""
    signs = entangler(angles.shape[1])
    state = np.eye(1, signs.size).reshape(signs.shape)
    for layer in angles:
        for angle in layer:
            state = rotated(state, angle)
        state = state * signs
    return state


def energy(angles):
    state = prepared(angles)
    return np.sum(state * hamiltonian(state))


def main():
    layers, qubits = 8, 6
    starts = np.random.default_rng(0).uniform(-np.pi, np.pi, (64, layers, qubits))
    fits = gr.value_and_grad(energy).batch_minimize(starts)

    basis = np.eye(2**qubits).reshape(-1, *(2,) * qubits)
    exact = np.linalg.eigvalsh([hamiltonian(state).ravel() for state in basis])[0]
    print(f"{fits.success.sum()} starts converged: best energy {fits.fun.min():.3f}, exact {exact:.3f}")


if __name__ == "__main__":
    main()

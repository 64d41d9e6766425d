"""Train a small network on minibatches. The loss is of one example, so one graph serves every size of batch."""

import numpy as np

import gradrace as gr

HIDDEN = 8


def score(w, point):
    """`w` has a row for each hidden unit: two weights, a bias, and its weight in the output."""
    return np.tanh(w[:, :2] @ point + w[:, 2]) @ w[:, 3]


def loss(w, point, label):
    return np.logaddexp(0, -label * score(w, point))


def examples(rng, n):
    """Points, labelled 1 inside the unit circle and -1 outside."""
    points = rng.normal(size=(n, 2))
    return points, np.where(np.linalg.norm(points, axis=1) < 1, 1, -1)


def main():
    rng = np.random.default_rng(0)
    points, labels = examples(rng, 1000)
    f = gr.value_and_grad(loss)
    w = rng.normal(size=(HIDDEN, 4))
    for epoch in range(1, 41):
        for rows in np.array_split(rng.permutation(len(points)), 32):
            _, grad = f.sum(w, points[rows], labels[rows])
            w -= 0.5 * grad / len(rows)
        if epoch % 10 == 0:
            print(f"epoch {epoch}: loss {f.sum(w, points, labels)[0] / len(points):.3f}")

    points, labels = examples(rng, 1000)
    print(f"accuracy on new points: {np.mean(np.sign([score(w, point) for point in points]) == labels):.2f}")


if __name__ == "__main__":
    main()

import gradrace as gr
import numpy as np


def loss(w, features, labels):
    scores = np.tanh(features @ w)
    picked = scores[np.arange(len(labels)), labels]
    return np.mean(gr.logsumexp(scores, axis=1) - picked) + 0.1 * np.linalg.norm(w)


f = gr.value_and_grad(loss, static="labels")  # labels index, so they must be plain integers
gr.gradcheck(f, np.arange(6).reshape(2, 3) / 10, np.eye(2), [2, 0])

import gradrace as gr
import numpy as np


def loss(x):
    return np.logaddexp(0, x[0] * x[1]) + gr.softmax(x[2:6]) @ x[6:10]


f = gr.value_and_grad(loss)  # traces and compiles on the first call
value, grad = f(np.ones(10))
values, grads = f.batch(np.ones((1000, 10)))

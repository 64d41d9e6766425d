import gradrace as gr
import numpy as np
import scipy.optimize


def loss(w, features, labels):
    return np.mean(np.logaddexp(0, -labels * (features @ w))) + 0.01 * (w @ w)


rng = np.random.default_rng(0)
features, labels = rng.normal(size=(200, 5)), rng.choice([-1, 1], 200)

f = gr.value_and_grad(loss)  # also takes static=, engine=, dtype= and threads=
value, grad = f(np.zeros(5), features, labels)
best = scipy.optimize.minimize(f, np.zeros(5), args=(features, labels), jac=True)


def residuals(p, t, y):
    return p[0] * np.exp(-p[1] * t) - y


t = np.linspace(0, 4, 50)
data = (t, 2 * np.exp(-0.7 * t))
f = gr.value_and_grad(residuals)
fit = scipy.optimize.least_squares(f.value, [1.0, 1.0], jac=f.jacobian, args=data)
assert np.allclose(fit.x, [2, 0.7])

one_example = gr.value_and_grad(lambda p, t, y: residuals(p, t, y) ** 2)
total, grad = one_example.sum([1.0, 1.0], *data)  # one small graph, for any number of examples


gr.gradcheck(loss, np.full(5, 0.3), features, labels)

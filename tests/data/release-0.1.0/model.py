import numpy as np


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def logistic(w, row):
    features, label = row[:-1], row[-1]
    return np.logaddexp(0, -label * np.dot(w, features))

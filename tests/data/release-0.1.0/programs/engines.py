import numpy as np
from gradrace.engines import numpy_dynamic as nd

nd.register(np.arctan, lambda g, y, a: g / (1 + a * a), elementwise=True)

a, b = nd.Variable(np.eye(3)), nd.Variable(np.arange(9.0).reshape(3, 3))
nd.trace(np.arctan(a @ b)).backward()
print(a.grad)

from gradrace.scenarios import SCENARIOS, tensor

f = tensor.load("numpy-dynamic").compile(tensor.model("gmm", 10_000, 0), dtype="float64", threads=1)
value, grad = f(SCENARIOS["gmm"].build(10_000, 0).centre)

import torch

NAME = "my-torch"

RULES = {
    "softplus": lambda a: torch.logaddexp(a, torch.zeros_like(a)),
    "mul": torch.mul,
    "sum": lambda *terms: torch.stack(terms).sum(),
    "softmax": lambda *terms: torch.stack(terms).softmax(0).unbind(),
}


def compile(graph, *, dtype, threads):
    constants = torch.tensor(graph.constants.astype(dtype)).unbind()

    def gradient(x):
        inputs = torch.from_numpy(x).requires_grad_()
        value = graph.interpret(RULES, inputs.unbind(), constants)
        if not value.requires_grad:
            return value.item(), 0 * x
        value.backward()
        return value.item(), inputs.grad.numpy()

    return gradient

"""Use a gradrace function as one op of a torch model, which learns the rates of an epidemic from its course."""

import torch

import gradrace as gr


def as_torch(f, *args):
    """`f.value(x, *args)` as a function of a tensor `x`, with its dtype and device. The `args` are plain values."""

    def array(tensor):
        return tensor.double().numpy(force=True)

    def like(x, numbers):
        return torch.as_tensor(numbers, dtype=torch.result_type(x, 1.0), device=x.device)

    class Value(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return like(x, f.value(array(x), *args))

        @staticmethod
        def backward(ctx, v):
            return Pullback.apply(*ctx.saved_tensors, v)

    # An op of its own, as under `once_differentiable` a second derivative may come out as 0 with no error.
    class Pullback(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, v):
            return like(x, f.vjp(array(x), array(v), *args)[1])

        @staticmethod
        def backward(ctx, _):
            raise NotImplementedError("this op has no second derivative")

    return Value.apply


def epidemic(rates, days):
    """The share of people who are ill on each day. Such a loop of small steps suits a graph."""
    healthy, ill, shares = 0.99, 0.01, []
    for _ in range(days):
        for _ in range(4):
            infected, recovered = rates[0] * healthy * ill / 4, rates[1] * ill / 4
            healthy, ill = healthy - infected, ill + infected - recovered
        shares.append(ill)
    return shares


def main():
    simulate = as_torch(gr.value_and_grad(epidemic, static="days"), 40)
    reported = 0.6 * simulate(torch.tensor([0.5, 0.1]))

    # torch keeps the rates positive before the op, and learns after it what share of the cases is reported.
    log_rates, logit = torch.tensor([-1.0, -2.0], requires_grad=True), torch.zeros((), requires_grad=True)
    optimiser = torch.optim.Adam([log_rates, logit], lr=0.05)
    for _ in range(300):
        optimiser.zero_grad()
        predicted = logit.sigmoid() * simulate(log_rates.exp())
        torch.nn.functional.mse_loss(predicted, reported).backward()
        optimiser.step()
    print(
        "infection {:.2f}, recovery {:.2f}, reported {:.2f}".format(*log_rates.exp().tolist(), logit.sigmoid().item())
    )


if __name__ == "__main__":
    main()

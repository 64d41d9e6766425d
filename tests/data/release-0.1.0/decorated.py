import gradrace as gr


@gr.value_and_grad
def product(x):
    return x[0] * x[1]

"""The op set: names and numbers of operands. The calculus lives with the engines."""

#: Operands per op, or None for one or more. An op's place here is its opcode, so new ops go at the end.
ARITY: dict[str, int | None] = {
    **dict.fromkeys(["add", "sub", "mul", "div", "pow", "maximum", "minimum", "lt", "le"], 2),
    **dict.fromkeys(["neg", "abs", "exp", "log", "log1p", "expm1", "sqrt", "sin", "cos", "tanh"], 1),
    **dict.fromkeys(["erf", "erfc", "sigmoid", "softplus"], 1),
    "where": 3,
    **dict.fromkeys(["sum", "dot", "logsumexp", "softmax"], None),
}

OPS: tuple[str, ...] = tuple(ARITY)
OPCODE: dict[str, int] = {name: code for code, name in enumerate(OPS)}

DTYPES = ("float64", "float32")

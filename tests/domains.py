"""Points for tests that take every op of the table."""

from gradrace.graph.ops import TABLE


def inside(op, point):
    """The op's share of a point. An operand that is outside its domain is replaced by one within."""
    if not (domain := TABLE[op].domain):
        return list(point)
    pairs = zip(point, domain, strict=False)
    return [x if low < x < high else low + abs(x) % 1 for x, (low, high) in pairs]

"""Steps as the text that symjit reads: what its `Composer` would print, without an object for each operand."""

import math
from collections import Counter
from typing import NamedTuple

from gradrace.engines._symjit_steps import Steps

#: symjit moves a value that is read once into the tree that reads it. It copies a tree at each level, and recurses on
#: it, so a long chain would take quadratic time and overflow the stack. A tree of more nodes than this is read twice.
LARGEST_TREE = 64
#: Vectors take the direct mode if there are more constants than this, and they are over a tenth of all operands.
MANY_CONSTANTS = 5000


class Text(NamedTuple):
    """A program for symjit. Its parameters are the inputs and then `constants`."""

    instructions: str
    n_inputs: int
    constants: list[float]
    n_outputs: int
    direct: bool  # whether it is for symjit's direct mode, which builds no trees


def _reads(steps: Steps) -> Counter[int]:
    """How often each value is read on the way to the outputs."""
    needed, reads, made = set(steps.outputs), [*steps.outputs], steps.steps
    for number in reversed(range(len(made))):
        if number in needed and (step := made[number]):
            needed.update(operands := step[1:])
            reads += operands
    return Counter(reads)


def _fraction(value: float) -> str | None:
    """The value as a fraction of 128-bit integers, if there is one."""
    if not math.isfinite(value) or (value == 0 and math.copysign(1, value) < 0):
        return None
    above, below = value.as_integer_ratio()
    return None if (abs(above) | below) >> 127 else f"{above}/{below}"


def write(steps: Steps, vectors: bool) -> Text:
    reads, made, spare = _reads(steps), steps.steps, len(steps.steps)
    constants = {number: value for number, value in steps.known.items() if number in reads}
    direct = vectors and len(constants) > max(MANY_CONSTANTS, reads.total() / 10)
    slots, sizes = [""] * spare, [0] * spare
    fractions: list[str] = []
    for number in list(constants) if direct else ():
        if fraction := _fraction(constants[number]):
            slots[number] = f"(const,{len(fractions)})"
            fractions.append(fraction)
            del constants[number]
    for k, number in enumerate([*range(steps.n_inputs), *constants]):
        slots[number] = f"(param,{k})"
    lines: list[str] = []
    for number in sorted(reads):
        if not (step := made[number]):
            continue
        name, slot = step[0], f"(temp,{number})"
        if len(step) == 2:
            size = sizes[step[1]] + 1
            lines.append(f"(fun,{slot},'{name}',{slots[step[1]]},False)")
        elif len(step) == 3:
            _, a, b = step
            size = sizes[a] + sizes[b] + 1
            if name in ("add", "mul"):
                lines.append(f"({name},{slot},[{slots[a]},{slots[b]}],0)")
            elif name == "div":
                lines.append(f"(div,{slot},{slots[a]},{slots[b]},False,False)")
            else:
                lines.append(f"(fun,{slot},'{name}',[],[{slots[a]},{slots[b]}],False)")
        else:
            size, terms = sum([sizes[a] for a in step[1:]], len(step)), [slots[a] for a in step[1:]]
            if name == "dot":
                half = len(terms) // 2
                products = [f"(temp,{k})" for k in range(spare, spare + half)]
                lines += [f"(mul,{p},[{a},{b}],0)" for p, a, b in zip(products, terms, terms[half:], strict=False)]
                terms, spare = products, spare + half
            lines.append(f"(add,{slot},[{','.join(terms)}],0)")
        slots[number] = slot
        if reads[number] == 1 and not direct:
            if size > LARGEST_TREE:
                lines.append(f"(assign,(temp,{spare}),{slot})")
                spare += 1
            else:
                sizes[number] = size
    lines += [f"(assign,(out,{k}),{slots[number]})" for k, number in enumerate(steps.outputs)]
    instructions = f"([{','.join(lines)}],{spare},[{','.join(fractions)}])"
    return Text(instructions, steps.n_inputs, list(constants.values()), len(steps.outputs), direct)

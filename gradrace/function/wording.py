"""The words in which `f.explain` tells of an op, its numbers and its place."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import inf, isfinite, isnan, nextafter

import numpy as np

from gradrace.function.blame import Edge, Run
from gradrace.function.places import Place, Site
from gradrace.graph.ops import TABLE
from gradrace.tracing.untraced import evaluate

#: The most that a message lists of operands, inputs and frames.
_FEW = 6

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "lt": "<", "le": "<="}


@dataclass
class Wording:
    run: Run
    #: The name of an input or a datum, by its number.
    name: Callable[[int], str]
    places: dict[int, Place]

    def origin(self, value: int, op: int | None, paths: dict[int, list[int]]) -> str:
        """A value with which a NaN or an infinity begins, and the op that makes it or reads it."""
        graph, number, dtype = self.run.graph, self.run.values[value], self.run.dtype
        if value < (n_given := graph.n_inputs + graph.n_data):
            narrow = f" in {dtype}" * (dtype.itemsize < 8 and not isnan(number))
            return f"the argument {self.name(value)}, which is {number}{narrow}"
        if op is not None and value >= self.run.results[0]:
            return f"{self.op(op, number)}, {self._reason(op)}"
        if isfinite(given := graph.constants[value - n_given]):
            return f"the constant {given:.6g}, which overflows {dtype}"
        if op is not None and (tests := self.run.tests(op, paths)):
            return f"the {given} that {self._inside(op) or 'where'} gives as {' and '.join(map(self._test, tests))}"
        for name, array in site.names.items() if (site := self.site(op)) else ():
            if len(found := np.argwhere(np.isnan(array) if isnan(given) else array == given)):
                return f"the constant {given}, which is in {name}{index(found[0]) if array.ndim else ''}"
        return f"the constant {given}"

    def _test(self, op: int) -> str:
        truth = "true" if self.run.values[self.run.results[op]] else "false"
        return f"{self._written(self.run.steps[op][0], self.run.operands(op))} is {truth}"

    def _reason(self, op: int) -> str:
        """Why finite operands give no finite result."""
        name, operands = self.run.steps[op][0], self.run.operands(op)
        if isnan(self.run.values[self.run.results[op]]) and TABLE[name].arity:
            is_ours = not isnan(evaluate(name, *np.array(operands)))
            return "which is outside the domain in which it traces" if is_ours else "which is not defined"
        beside = (np.array([nextafter(a, side) if a else 0.5 for a in operands]) for side in (inf, -inf))
        if np.isfinite(evaluate(name, *np.array(operands))).all():
            return f"an overflow of {self.run.dtype}"
        return "a pole" if any(np.isfinite(evaluate(name, *near)).all() for near in beside) else "an overflow"

    def zero(self, value: int | None, op: int) -> list[str]:
        """Where the 0 among an op's operands begins, unless that is within the same call of a library."""
        if value is None:
            return []
        if (maker := self.run.maker(value)) is None:
            return [f"The 0 comes from the argument {self.name(value)}."]
        if (callee := self._inside(maker)) and (callee, self.at(maker)) == (self._inside(op), self.at(op)):
            return []
        return [f"The 0 comes from {callee or self.op(maker)}{self.at(maker)}."]

    def slope(self, edge: Edge) -> str:
        which = f" in operand {edge.operand + 1}" * (len(self.run.steps[edge.op][1]) > 1 and not self._inside(edge.op))
        return f"the slope {self.run.slope(edge):.6g} of {self.op(edge.op)}{which}"

    def op(self, op: int, result: float | None = None) -> str:
        text = self._written(self.run.steps[op][0], self.run.operands(op)) + f" = {result}" * (result is not None)
        return f"{text} inside {callee}" if (callee := self._inside(op)) else text

    def _inside(self, op: int) -> str | None:
        """The function that the user called, if the op is only a part of it."""
        entry, callee = TABLE[self.run.steps[op][0]], site.callee if (site := self.site(op)) else None
        return callee if callee and callee.split(".")[-1] not in (entry.name, entry.function.split(".")[-1]) else None

    def _written(self, name: str, operands: Sequence[float]) -> str:
        """An op as text. Of many operands, it shows those that are not finite, or else the largest."""
        if name in _SIGNS:
            texts = (self._number(operand) for operand in operands)
            return f" {_SIGNS[name]} ".join(f"({text})" if text[0] == "-" else text for text in texts)
        if len(operands) <= _FEW and name != "dot":
            return f"{name}({', '.join(map(self._number, operands))})"
        n = len(operands) // 2 if name == "dot" else len(operands)
        with np.errstate(all="ignore"):
            terms = np.reshape(operands, (-1, n)).prod(0)
        wild = {str(terms[k]): k for k in np.flatnonzero(~np.isfinite(terms))[::-1]}
        shown = range(n) if len(operands) <= _FEW else sorted(wild.values() or np.argsort(-abs(terms))[:2])
        texts = (" * ".join(map(self._number, operands[k::n])) for k in shown)
        return f"{name}({', '.join(texts)}{f' and {n - len(shown):,} more' * (len(shown) < n)})"

    def _number(self, number: float) -> str:
        """Six digits, or all if six would make it look whole, as in arccos(1.0000000000000002)."""
        text = f"{number:.6g}"
        hides = float(text).is_integer() and abs(number) < 1e5 and number % 1
        return str(self.run.dtype.type(number)) if hides else text

    def site(self, op: int | None) -> Site | None:
        return self.places[op].sites[-1] if op in self.places and self.places[op].sites else None

    def element(self, op: int, reached: Iterable[int]) -> tuple[int, ...] | None:
        """The index of its result in the array that the user got, or else that of a value which it has `reached`."""
        place = self.places[op]
        return place.element(range(*self.run.results[op : op + 2])) or place.element(reached)

    def at(self, op: int | None) -> str:
        return f", at {site.file}:{site.line} in {site.function}" if (site := self.site(op)) else ""

    def traceback(self, op: int, reached: Iterable[int] = ()) -> list[str]:
        """The op's traceback as Python prints one, with the innermost frame last."""
        if op not in self.places:
            return ["  Its line is not known, as the function records other ops when it is traced again."]
        lines, sites = [], self.places[op].sites
        for site in sites[-_FEW:]:
            notes = [f"{name} = {value}" for name, value in site.loops.items()]
            notes = notes or [f"pass {site.visit:,}"] * (site.visit > 1)
            if site is sites[-1] and (element := self.element(op, reached)):
                notes.append(f"element {index(element)}")
            lines.append(", ".join([f'  File "{site.file}"', f"line {site.line}", f"in {site.function}", *notes]))
            if text := site.text.lstrip():
                start, end = (max(0, column - len(site.text) + len(text)) for column in site.span)
                lines += [f"    {text}", f"    {' ' * start}{'^' * (end - start)}"]
        return lines


def index(numbers: Iterable[object]) -> str:
    return f"[{', '.join(map(str, numbers))}]"


def listed(names: Sequence[str]) -> str:
    shown = [*names[: _FEW - 1], f"{len(names) - _FEW + 1:,} more"] if len(names) > _FEW else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))

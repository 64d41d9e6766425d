"""Where in the user's code a graph's values were recorded. A trace does not keep that, so this traces again."""

import ast
import linecache
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, pairwise
from numbers import Real
from types import FrameType
from typing import Any

import numpy as np

from gradrace._rust import Var
from gradrace.graph import Graph
from gradrace.libraries import is_installed, is_library


@dataclass(frozen=True)
class Site:
    """An expression in the user's code, as it was running."""

    file: str
    line: int
    function: str
    #: The whole line, or "" if Python has no source for it.
    text: str
    #: Where the expression starts and ends in `text`.
    span: tuple[int, int]
    #: The function that the expression calls, as it is written there.
    callee: str | None
    #: The variables of the loops round it that hold plain values.
    loops: dict[str, Any]
    #: How often this call of the function has come to it, with this time.
    visit: int
    #: The arrays and numbers that it reads by name.
    names: dict[str, Any]


@dataclass
class Place:
    #: The innermost comes last.
    sites: list[Site]
    #: The numbers of the values in the array that the innermost expression gave, if a library's Python code made it.
    result: Any = None

    def element(self, values: Iterable[int]) -> tuple[int, ...] | None:
        """The index at which its result has one of these values, if there is just one."""
        found = [] if self.result is None else np.argwhere(np.isin(self.result, list(values))).tolist()
        return tuple(found[0]) or None if len(found) == 1 else None


@dataclass
class _Frame:
    frame: FrameType
    offset: int = -1
    visits: dict[int, int] = field(default_factory=dict)


def places(trace: Callable[[Callable[[Var], None]], Graph], graph: Graph, ops: Collection[int]) -> dict[int, Place]:
    """The places of some of a graph's ops. There are none if the function now records other ops.

    `trace` traces the function again, and first gives its argument any one of the traced values.
    """
    finder, before = _Finder(graph, ops), sys.gettrace()
    # Python 3.12 tells of instructions only if some frame has asked before `settrace`. This one never runs.
    (_ for _ in ()).gi_frame.f_trace_opcodes = True  # type: ignore[attr-defined]
    sys.settrace(finder.enter)
    try:
        again = trace(finder.start)
    finally:
        sys.settrace(before)
    finder.look()
    return finder.found if finder.is_same(again) else {}


class _Finder:
    """After each instruction it records one more op, a *probe*, whose number tells how far the tape has come."""

    def __init__(self, graph: Graph, ops: Collection[int]) -> None:
        self.graph, self.ops, self.n_given = graph, sorted(ops, reverse=True), graph.n_inputs + graph.n_data
        self.start(None)

    def start(self, var: Var | None) -> None:
        """The tracer may run the function twice, and then only the second run counts."""
        self.var = None if var is None else var._cast("f")
        #: The ops still to come, the next one last, as (its result's number on a tape, op). A tape counts no constants.
        self.pending = [(int(self.graph.results[op]) - len(self.graph.constants), op) for op in self.ops]
        self.found: dict[int, Place] = {}
        self.probes: list[int] = []
        self.stack: list[_Frame] = []

    def enter(self, frame: FrameType, event: str, arg: Any) -> Any:
        if not self.pending or self.var is None:
            return None
        if is_library(frame.f_globals):
            frame.f_trace_lines = False
            return self.leave_library if self.stack and frame.f_back is self.stack[-1].frame else None
        self.look()
        self.stack.append(getattr(frame.f_trace, "own", None) or _Frame(frame))
        own, visits = self.stack[-1], self.stack[-1].visits

        def step(frame: FrameType, event: str, arg: Any) -> Any:
            self.look()
            if not self.pending:
                frame.f_trace_opcodes = False
            elif event == "opcode":
                own.offset = offset = frame.f_lasti
                visits[offset] = visits.get(offset, 0) + 1
            elif event == "return":
                self.stack.pop()
            return step

        step.own = own  # type: ignore[attr-defined]  # a generator is entered many times
        frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = step, False, True
        return step

    def leave_library(self, frame: FrameType, event: str, arg: Any) -> Any:
        if event == "return":
            self.look(arg)
        return self.leave_library

    def look(self, result: Any = None) -> None:
        if not self.pending:
            return
        number = int(repr(-self.var)[5:-1])  # type: ignore[operator]
        count = number - len(self.probes)
        if count > self.pending[-1][0]:
            own = [entry for entry in self.stack if not is_installed(entry.frame.f_globals)] or self.stack
            is_its_result = own and own[-1] is self.stack[-1]
            place = Place([_site(entry) for entry in own], self.numbers(result) if is_its_result else None)
            while self.pending and count > self.pending[-1][0]:
                self.found[self.pending.pop()[1]] = place
        self.probes.append(number)

    def numbers(self, result: Any) -> Any:
        """For an array of traced values, their numbers in the graph."""
        if not isinstance(result, np.ndarray) or result.dtype != object:
            return None
        found = np.array([int(repr(item)[5:-1]) if type(item) is Var else -1 for item in np.asarray(result).flat], int)
        found += np.where(found < self.n_given, 0, len(self.graph.constants) - np.searchsorted(self.probes, found))
        return found.reshape(result.shape)

    def is_same(self, again: Graph) -> bool:
        is_own = ~np.isin(again.results[:-1] - len(again.constants), self.probes)
        return np.array_equal(again.opcodes[is_own], self.graph.opcodes)


def _site(entry: _Frame) -> Site:
    frame, code = entry.frame, entry.frame.f_code
    line, last, start, end = next(islice(code.co_positions(), max(entry.offset, 0) // 2, None))
    line, lines = line or frame.f_lineno, linecache.getlines(code.co_filename, frame.f_globals)
    text = lines[line - 1].rstrip() if line <= len(lines) else ""
    around = _around(_parsed("".join(lines)), (line, start or 0), (last or line, end or 0))
    node, scope = around[-1] if around else None, dict(frame.f_locals)
    own = [outer for outer in around if outer.lineno >= code.co_firstlineno]
    targets = [outer.target for outer, inner in pairwise(own) if isinstance(outer, ast.For) and inner in outer.body]
    targets += [
        loop.target
        for outer, inner in pairwise(own)
        if inner in (getattr(outer, part, None) for part in ("elt", "key", "value"))
        for loop in getattr(outer, "generators", [])
    ]
    names = [name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)]
    in_bytes = start or 0, end if last == line else None
    columns = [len(text.encode()[:column].decode(errors="ignore")) for column in in_bytes]
    return Site(
        file=code.co_filename,
        line=line,
        function=code.co_name,
        text=text,
        span=(columns[0], columns[1]),
        callee=ast.unparse(node.func) if isinstance(node, ast.Call) else None,
        loops={name: scope[name] for name in names if _is_plain(scope.get(name))},
        visit=entry.visits.get(entry.offset, 1),
        names=dict(_read(node, frame.f_globals | scope)) if node else {},
    )


def _is_plain(value: Any) -> bool:
    return isinstance(value, Real | str) and not isinstance(value, Var)


@lru_cache(maxsize=8)
def _parsed(source: str) -> ast.Module | None:
    try:
        return ast.parse(source)
    except SyntaxError:  # the file has been edited since it was loaded
        return None


def _around(tree: ast.AST | None, start: tuple[int, int], end: tuple[int, int]) -> list[Any]:
    """The statements and expressions that hold a span, from the outermost."""
    children = list(ast.iter_child_nodes(tree)) if tree else []
    decorators = [node for child in children for node in getattr(child, "decorator_list", [])]  # they precede its span
    for node in children + decorators:
        if not isinstance(node, ast.stmt | ast.expr):
            if inner := _around(node, start, end):
                return inner
        elif (node.lineno, node.col_offset) <= start and end <= (node.end_lineno, node.end_col_offset):
            return [node, *_around(node, start, end)]
    return []


def _read(node: ast.AST, scope: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The plain floats, and arrays of them, that an expression names. It runs none of the user's code."""

    def value(part: ast.AST) -> Any:
        if isinstance(part, ast.Attribute):
            return getattr(value(part.value), "__dict__", {}).get(part.attr)
        return scope.get(part.id) if isinstance(part, ast.Name) else None

    for part in ast.walk(node):
        if isinstance(found := value(part), float) or (type(found) is np.ndarray and found.dtype.kind == "f"):
            yield ast.unparse(part), np.array(found)

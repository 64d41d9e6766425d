"""From a small subset of Python to WebAssembly functions.

The subset has assignment, `if`, `for` over `range(n)`, `return`, tuples, operators, conditional expressions
and calls. An `int` is an i64 that wraps, and whose `//` and `%` are for positive numbers. A `float` is an f32
or an f64, and never raises. The two do not mix without `int()` or `float()`. `and` and `or` evaluate both
sides.

`math.f` and `libm.f` mean the instruction or the function of `maths` of that name, which works in f64.
"""

import ast
import builtins
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from gradrace.engines import _libm
from gradrace.engines._wasm import intrinsics, maths
from gradrace.engines._wasm.binary import OP, TYPE, VOID, Function, access, const, get, put, unsigned

Kinds = tuple[str, ...]

MAX_UNROLLED = 16

_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "rem", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl"},
    **{ast.RShift: "shr", ast.And: "and", ast.Or: "or", ast.USub: "neg", ast.Not: "eqz"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
#: Functions that are one instruction, whose name follows the type of their operands.
_INSTRUCTIONS: dict[Any, str] = {
    abs: "abs",
    math.copysign: "copysign",
    math.sqrt: "sqrt",
    _libm.sqrt: "sqrt",
    _libm.floor: "floor",
    _libm.divide: "div",
}
_CONVERSIONS: dict[Any, tuple[str, str, str]] = {
    int: ("f64", "i64.from_f64", "i64"),
    float: ("i64", "f64.from_i64", "f64"),
    intrinsics.bits: ("f64", "i64.reinterpret_f64", "i64"),
    intrinsics.from_bits: ("i64", "f64.reinterpret_i64", "f64"),
}


class Local(NamedTuple):
    number: int
    kind: str


@dataclass
class _Frame:
    """One Python function, whether it is the one being translated or is inlined into it."""

    function: Callable
    real: str  # what `float` means here
    names: dict[str, Any]  # a Local, or a value that is known in advance
    depth: int = 0  # of the open blocks, for `return` to branch out of
    results: list[Local] = field(default_factory=list)
    keep: Sequence[int] | None = None


class _Unknown(Exception):
    """An expression's value is not known until the module runs."""


def translate(function: Callable, real: str, keep: Sequence[int] | None = None, **known: Any) -> Function:
    """`known` fixes parameters, which the result then lacks. `keep` picks from the tuple that is returned."""
    translator = _Translator(_Frame(function, real, dict(known), keep=keep))
    for parameter in _parsed(function).args.args:
        if parameter.arg not in known:
            is_int = isinstance(parameter.annotation, ast.Name) and parameter.annotation.id == "int"
            translator.frame.names[parameter.arg] = translator.local("i64" if is_int else real)
    params = tuple(translator.locals)
    results = translator.body()
    return Function(translator.code, params, results, tuple(translator.locals[len(params) :]))


#: `translate`, for the functions that do not depend on a graph.
shared = cache(translate)


@cache
def _parsed(function: Callable) -> ast.FunctionDef:
    definition = ast.parse(inspect.getsource(function)).body[0]
    assert isinstance(definition, ast.FunctionDef)
    return definition


class _Translator:
    """Methods that take an expression emit its code, and return the types that it leaves on the stack."""

    def __init__(self, frame: _Frame) -> None:
        self.frame = frame
        self.code: list[bytes | Function] = []
        self.locals: list[str] = []

    def local(self, kind: str) -> Local:
        self.locals.append(kind)
        return Local(len(self.locals) - 1, kind)

    def popped(self, kind: str) -> Local:
        local = self.local(kind)
        self.code.append(put(local.number))
        return local

    def refuse(self, node: ast.AST) -> NotImplementedError:
        where = self.frame.function.__name__
        return NotImplementedError(f"cannot translate `{ast.unparse(node)}` in {where} to WebAssembly")

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.code.append(OP[opening] + VOID)
        self.frame.depth += 1
        yield
        self.frame.depth -= 1
        self.code.append(OP["end"])

    def body(self) -> Kinds:
        statements = _parsed(self.frame.function).body
        exits = [node for top in statements for node in ast.walk(top) if isinstance(node, ast.Return)]
        if exits in ([], statements[-1:]):  # no block is needed, and Cranelift's time grows with blocks
            self.statements(statements[: len(statements) - len(exits)])
            return self.returned(exits[0]) if exits else ()
        with self.block("block"):
            self.statements(statements)
        self.code += [get(local.number) for local in self.frame.results]
        return tuple(local.kind for local in self.frame.results)

    def returned(self, node: ast.Return) -> Kinds:
        match node.value, self.frame.keep:
            case ast.expr() as value, None:
                return self.value(value)
            case ast.Tuple(items), [*keep]:
                return self.values([items[i] for i in keep])
            case ast.expr() as value, [*keep]:
                items_ = [self.popped(kind) for kind in reversed(self.value(value))][::-1]
                self.code += [get(items_[i].number) for i in keep]
                return tuple(items_[i].kind for i in keep)
        raise self.refuse(node)

    def statements(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            match node:
                case ast.Expr(ast.Constant(str())):
                    pass
                case ast.Expr(value):
                    self.code += [OP["drop"] for _ in self.value(value)]
                case ast.Assign([ast.Tuple(targets)], value):
                    self.assign(targets, self.value(value))
                case ast.Assign([target], value):
                    self.assign([target], self.value(value))
                case ast.AugAssign(ast.Name(name) as target, op, value):
                    self.assign([target], self.operation(op, node, [ast.Name(name), value]))
                case ast.If(test, then, otherwise):
                    self.condition(test)
                    with self.block("if"):
                        self.statements(then)
                        if otherwise:
                            self.code.append(OP["else"])
                            self.statements(otherwise)
                case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [count]), body, []):
                    self.loop(name, count, body)
                case ast.Return():
                    kinds = self.returned(node)
                    self.frame.results = self.frame.results or [self.local(kind) for kind in kinds]
                    self.code += [put(local.number) for local in reversed(self.frame.results)]
                    self.code.append(OP["br"] + unsigned(self.frame.depth - 1))
                case _:
                    raise self.refuse(node)

    def assign(self, targets: Sequence[ast.expr], kinds: Kinds) -> None:
        for target, kind in reversed(list(zip(targets, kinds, strict=True))):
            if not isinstance(target, ast.Name):
                raise self.refuse(target)
            if target.id not in self.frame.names:
                self.frame.names[target.id] = self.local(kind)
            local = self.frame.names[target.id]
            if not isinstance(local, Local) or local.kind != kind:
                raise self.refuse(target)
            self.code.append(put(local.number))

    def loop(self, name: str, count: ast.expr, body: Sequence[ast.stmt]) -> None:
        n = self.argument(count, None)
        if isinstance(n, int) and n <= MAX_UNROLLED:
            for i in range(n):
                self.frame.names[name] = i
                self.statements(body)
            return
        self.code.append(const("i64", 0))
        counter = self.frame.names[name] = self.popped("i64")
        limit = const("i64", n) if isinstance(n, int) else get(n.number)
        more = get(counter.number) + limit + OP["i64.lt"]
        self.code.append(more)
        with self.block("if"), self.block("loop"):
            self.statements(body)
            self.code.append(get(counter.number) + const("i64", 1) + OP["i64.add"] + put(counter.number))
            self.code.append(more + OP["br_if"] + unsigned(0))

    def known(self, node: ast.expr) -> Any:
        """The value of an expression of literals, globals and fixed parameters."""
        names = {}
        for part in ast.walk(node):
            if isinstance(part, ast.Call | ast.Subscript | ast.Compare | ast.BoolOp | ast.Tuple):
                raise _Unknown
            if isinstance(part, ast.Name):
                scopes = (self.frame.names, self.frame.function.__globals__, vars(builtins))
                scope = next((scope for scope in scopes if part.id in scope), None)
                if scope is None:
                    raise self.refuse(part)
                if isinstance(scope[part.id], Local):
                    raise _Unknown
                names[part.id] = scope[part.id]
        return eval(_compiled(node), names)

    def argument(self, node: ast.expr, real: str | None) -> Any:
        """An int that is known in advance, or else a new Local, in which a float becomes a `real`."""
        try:
            if isinstance(number := self.known(node), int):
                return number
        except _Unknown:
            pass
        (kind,) = self.value(node)
        return self.popped(self.converted(kind, real or kind))

    def converted(self, kind: str, real: str) -> str:
        if {kind, real} != {"f32", "f64"}:
            return kind
        self.code.append(OP[f"{real}.from_{kind}"])
        return real

    def values(self, nodes: Sequence[ast.expr]) -> Kinds:
        return tuple(kind for node in nodes for kind in self.value(node))

    def condition(self, node: ast.expr) -> None:
        (kind,) = self.value(node)
        if kind != "i32":
            self.code.append(const(kind, 0) + OP[f"{kind}.ne"])

    def value(self, node: ast.expr) -> Kinds:
        try:
            number = self.known(node)
        except _Unknown:
            return self.computed(node)
        if not isinstance(number, int | float):
            raise self.refuse(node)
        kind = "i64" if isinstance(number, int) else self.frame.real
        self.code.append(const(kind, number))
        return (kind,)

    def computed(self, node: ast.expr) -> Kinds:
        match node:
            case ast.Name(name):
                local = self.frame.names[name]
                self.code.append(get(local.number))
                return (local.kind,)
            case ast.Tuple(items):
                return self.values(items)
            case ast.UnaryOp(op, operand):
                return self.operation(op, node, [operand])
            case ast.BinOp(left, op, right):
                return self.operation(op, node, [left, right])
            case ast.BoolOp(op, tests):
                for test in tests:
                    self.condition(test)
                self.code += [OP[f"i32.{_OPERATORS[type(op)]}"]] * (len(tests) - 1)
                return ("i32",)
            case ast.Compare(left, ops, rights):
                for comparison, a, b in zip(ops, [left, *rights], rights, strict=False):
                    self.operation(comparison, node, [a, b])
                self.code += [OP["i32.and"]] * (len(ops) - 1)
                return ("i32",)
            case ast.IfExp():
                return self.choice(node)
            case ast.Subscript(table, index):
                self.value(index)
                self.code.append(const("i64", 3) + OP["i64.shl"] + OP["i32.from_i64"])
                self.code.append(access("f64.load", self.known(table).address))
                return ("f64",)
            case ast.Call(keywords=[]):
                return self.call(node)
        raise self.refuse(node)

    def operation(self, op: ast.AST | str, node: ast.AST, operands: Sequence[ast.expr]) -> Kinds:
        kind, *others = set(self.values(operands))
        name = f"{kind}.{op if isinstance(op, str) else _OPERATORS.get(type(op))}"
        if others or name not in OP:
            raise self.refuse(node)
        self.code.append(OP[name])
        return (kind,)

    def choice(self, node: ast.IfExp) -> Kinds:
        if not any(isinstance(part, ast.Call) for arm in (node.body, node.orelse) for part in ast.walk(arm)):
            kind, *others = self.values([node.body, node.orelse])
            if others != [kind]:
                raise self.refuse(node)
            self.condition(node.test)
            self.code.append(OP["select"])
            return (kind,)
        self.condition(node.test)
        opening = len(self.code)
        (kind,) = self.value(node.body)
        self.code.insert(opening, OP["if"] + TYPE[kind])
        self.code.append(OP["else"])
        self.value(node.orelse)
        self.code.append(OP["end"])
        return (kind,)

    def call(self, node: ast.Call) -> Kinds:
        callee = self.known(node.func)
        if isinstance(callee, Function):
            self.values(node.args)
            self.code.append(callee)
            return callee.results
        if callee in _INSTRUCTIONS:
            return self.operation(_INSTRUCTIONS[callee], node, node.args)
        if callee in _CONVERSIONS:
            takes, instruction, gives = _CONVERSIONS[callee]
            if self.values(node.args) != (takes,):
                raise self.refuse(node)
            self.code.append(OP[instruction])
            return (gives,)
        if callee.__module__ == intrinsics.__name__:
            return self.intrinsic(callee, node.args)
        real = self.frame.real
        if callee.__module__ in (math.__name__, _libm.__name__):
            name = ast.unparse(node.func).rpartition(".")[2]
            callee, real = getattr(maths, name, callee), "f64"
        if not inspect.isfunction(callee):
            raise self.refuse(node)
        kinds = self.invoke(callee, real, node.args)
        return (self.converted(kinds[0], self.frame.real),) if len(kinds) == 1 else kinds

    def invoke(self, callee: Callable, real: str, args: Sequence[ast.expr]) -> Kinds:
        if callee in intrinsics.OUTLINED:
            for arg in args:
                (kind,) = self.value(arg)
                self.converted(kind, real)
            function = shared(callee, real)
            self.code.append(function)
            return function.results
        parameters = _parsed(callee).args.args
        names = {name.arg: self.argument(arg, real) for name, arg in zip(parameters, args, strict=True)}
        caller, self.frame = self.frame, _Frame(callee, real, names)
        kinds = self.body()
        self.frame = caller
        return kinds

    def intrinsic(self, callee: Callable, args: Sequence[ast.expr]) -> Kinds:
        real = self.frame.real
        match callee:
            case intrinsics.polynomial:
                return self.polynomial(self.argument(args[0], real), self.known(args[1]))
            case intrinsics.load:
                self.code.append(access(f"{real}.load", self.address(args[0])))
                return (real,)
            case intrinsics.load_address:
                self.code.append(access("i64.load32_u", self.address(args[0])))
                return ("i64",)
            case intrinsics.store:
                offset = self.address(args[0])
                self.value(args[1])
                self.code.append(access(f"{real}.store", offset))
            case _:
                for arg in args:
                    self.value(arg)
                    self.code.append(OP["i32.from_i64"])
                self.code.append(OP[f"memory.{callee.__name__}"])
        return ()

    def address(self, node: ast.expr) -> int:
        """Emit an address, but for a known last term. That is returned, since an access adds it for free."""
        offset = 0
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            with suppress(_Unknown):
                offset, node = self.known(node.right), node.left
        self.value(node)
        self.code.append(OP["i32.from_i64"])
        return offset

    def polynomial(self, x: Local, coefficients: Sequence[float]) -> Kinds:
        """Estrin's scheme, whose chain of dependent operations is far shorter than Horner's."""
        add, mul = OP[f"{x.kind}.add"], OP[f"{x.kind}.mul"]
        terms = [const(x.kind, coefficient) for coefficient in coefficients]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            terms = [low + high + get(x.number) + mul + add for low, high in pairs] + terms[len(terms) & ~1 :]
            if len(terms) > 1:
                self.code.append(get(x.number) * 2 + mul)
                x = self.popped(x.kind)
        self.code += terms
        return (x.kind,)


@cache
def _compiled(node: ast.expr) -> Any:
    return compile(ast.unparse(node), "<constant>", "eval")

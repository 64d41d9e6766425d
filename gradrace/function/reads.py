"""What a function's code may read from outside itself, as its bytecode tells."""

import dis
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any, Literal, NamedTuple

from gradrace.function.coverage import Coverage

#: To read an attribute, to read an item with a constant key, or to write one of those.
Step = tuple[Literal["attribute", "item", "set attribute", "set item"], Any]


class Chain(NamedTuple):
    """A chain such as `settings.weights["decay"]`. Its root is a global, a closure variable, or any other value."""

    root: Literal["global", "free", "any"]
    name: str
    steps: tuple[Step, ...] = ()


@dataclass
class Reads:
    chains: set[Chain] = field(default_factory=set)
    #: What it imports as it runs, each with its number of leading dots.
    modules: set[tuple[str, int]] = field(default_factory=set)
    #: The attributes that it asks `getattr` and `hasattr` for, which need not exist.
    optional: set[str] = field(default_factory=set)
    #: Whether it may read attributes that it does not name.
    reflective: bool = False
    #: Whether it asks if something `is True` or `is False`, and whether it asks if one object `is` another.
    tests_identity: bool = False
    compares_objects: bool = False
    #: The last names of what it calls with no argument.
    called_bare: set[str] = field(default_factory=set)
    #: All its names, and its text.
    names: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)


_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELLS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_IDLE = {"EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL"}
#: Code that has one of these names may read attributes that it does not name.
_REFLECTS = {"__dict__", "__getattribute__", "asdict", "astuple", "attrgetter", "eval", "exec", "methodcaller", "vars"}

#: Longer code, which a program has written, is not worth the time: each of its names counts as read in every way.
_LONGEST = 20_000


class _Word(NamedTuple):
    """An instruction, under one name for all versions of Python. A jump may land on it if it is `joined`."""

    op: str
    value: Any
    joined: bool = False


def reads(code: CodeType, coverage: Coverage) -> Reads:
    """What the code and the functions inside it may read, leaving out the blocks that are known not to run."""
    return _reads(code, coverage) if coverage else _all_reads(code)


@lru_cache(maxsize=1024)
def _all_reads(code: CodeType) -> Reads:
    return _reads(code, {})


def _reads(code: CodeType, coverage: Coverage) -> Reads:
    found = Reads()
    _scan(code, set(code.co_freevars), coverage, found)
    found.reflective |= not _REFLECTS.isdisjoint(found.names)
    return found


def _scan(code: CodeType, free: set[str], coverage: Coverage, found: Reads) -> None:
    found.names.update(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _scan(constant, free.intersection(constant.co_freevars), coverage, found)
        else:
            items = constant if isinstance(constant, tuple) else [constant]
            found.strings.update(item for item in items if isinstance(item, str))
    if len(code.co_code) > _LONGEST:
        found.chains.update(Chain("free", name) for name in free)
        for name in code.co_names:
            found.chains |= {Chain("global", name), Chain("any", "", (("attribute", name),))}
            found.modules.add((name, 0))
        opcodes = code.co_code[::2]
        found.reflective |= not {"getattr", "hasattr"}.isdisjoint(code.co_names) or dis.opmap["MATCH_CLASS"] in opcodes
        found.called_bare.update(code.co_names)
        if dis.opmap["IS_OP"] in opcodes:
            found.tests_identity = found.compares_objects = True
        return
    words = [*_words(code, coverage.get(id(code))), *[_Word("END", None)] * 4]
    k = 0
    while k < len(words) - 4:
        k = _read(words, k, free, found)


def _instructions(code: CodeType, reached: set[int] | None) -> list[dis.Instruction]:
    """The instructions of each basic block in which any was reached, as Python does not report every one that runs."""
    blocks: list[list[dis.Instruction]] = [[]]
    for instruction in dis.get_instructions(code):
        if instruction.is_jump_target:
            blocks.append([])
        blocks[-1].append(instruction)
        if instruction.opcode in dis.hasjrel:
            blocks.append([])
    return [one for block in blocks if not reached or any(one.offset in reached for one in block) for one in block]


def _words(code: CodeType, reached: set[int] | None) -> Iterator[_Word]:
    joined = False
    for instruction in _instructions(code, reached):
        op, joined = instruction.opname, joined or instruction.is_jump_target
        if op == "BINARY_SUBSCR" or (op, instruction.argrepr) == ("BINARY_OP", "[]"):
            op = "item"
        elif op in _CONSTANTS:
            op = "constant"
        elif op in _ATTRIBUTES:
            op = "attribute"
        if op not in _IDLE:
            yield _Word(op, instruction.argval, joined)
            joined = False


def _read(words: list[_Word], k: int, free: set[str], found: Reads) -> int:
    """Note what starts at word `k`, and return where the next thing does."""
    op, name, _ = words[k]
    if op in _GLOBALS or (op in _CELLS and name in free):
        chain, end = Chain("global" if op in _GLOBALS else "free", name), k + 1
        if _is_counted_up(words[end : end + 3], name):
            return end + 3
        if name in ("getattr", "hasattr"):
            _reflect(words, end, found)
    elif op in ("IMPORT_FROM", "LOAD_SUPER_ATTR"):
        chain, end = Chain("any", "", (("attribute", name),)), k + 1
    elif _step(words, k)[0] in [("attribute", name), ("set attribute", name)] or _is_updated(words, k):
        chain, end = Chain("any", ""), k
    else:
        if op == "IMPORT_NAME":
            found.modules.add((name, words[k - 2].value))
        found.reflective |= op == "MATCH_CLASS"
        found.tests_identity |= op == "IS_OP" and words[k - 1].op == "constant" and type(words[k - 1].value) is bool
        found.compares_objects |= op == "IS_OP" and words[k - 1].op != "constant"
        return k + 1
    steps = list(chain.steps)
    while not (steps and steps[-1][0].startswith("set")):
        step, length = _step(words, end)
        # After `a if condition else b`, a step is not from `b` alone.
        if step is None or (end > k and any(word.joined for word in words[end : end + length])):
            break
        steps.append(step)
        end += length
    found.chains.add(chain._replace(steps=tuple(steps)))
    if words[end][:2] == ("CALL", 0):
        found.called_bare.add(steps[-1][1] if steps else name)
    return max(end, k + 1)


def _step(words: list[_Word], k: int) -> tuple[Step | None, int]:
    """The step at word `k`, if any, and its number of words. To update a location with `+=` is only to write it."""
    first, second, third, fourth = words[k : k + 4]
    if first.op == "attribute":
        return ("attribute", first.value), 1
    if first.op == "STORE_ATTR":
        return ("set attribute", first.value), 1
    if _is_updated(words, k):
        return ("set attribute", second.value), 2
    if first.op == "constant" and isinstance(first.value, int | str):
        if second.op in ("item", "STORE_SUBSCR"):
            return ("item" if second.op == "item" else "set item", first.value), 2
        if second[:2] == third[:2] == ("COPY", 2) and fourth.op == "item":
            return ("set item", first.value), 4
    return None, 0


def _is_updated(words: list[_Word], k: int) -> bool:
    return words[k][:2] == ("COPY", 1) and words[k + 1].op == "attribute" and not words[k + 1].joined


def _is_counted_up(words: list[_Word], name: str) -> bool:
    """Whether the words after a variable make `calls += 1`."""
    constant, operator, store = words
    stores = store.op in ("STORE_GLOBAL", "STORE_DEREF") and store.value == name
    return stores and (constant.op, operator.op) == ("constant", "BINARY_OP") and not any(w.joined for w in words)


def _reflect(words: list[_Word], k: int, found: Reads) -> None:
    """Note the attribute of a call of `getattr` whose arguments start at word `k`, if it is plain which that is."""
    end = k + 1
    while words[end].op == "attribute":
        end += 1
    name, second, third = words[end : end + 3]
    plain = second[:2] == ("CALL", 2) or (third[:2] == ("CALL", 3) and second.op.startswith(("LOAD", "constant")))
    if words[k].op.startswith("LOAD") and name.op == "constant" and isinstance(name.value, str) and plain:
        found.optional.add(name.value)
        found.chains.add(Chain("any", "", (("attribute", name.value),)))
    else:
        found.reflective = True

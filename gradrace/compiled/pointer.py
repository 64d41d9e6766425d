"""A function's value and gradient behind a C function pointer."""

import ctypes
from typing import Any, NoReturn

from gradrace import _rust

_DOUBLES = ctypes.POINTER(ctypes.c_double)
_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_double, _DOUBLES, _DOUBLES)


class Pointer:
    """The C function `double f(const double *x, double *gradient)`, which `f.pointer` makes.

    It returns the value at the `size` numbers of `x`, and writes as many to `gradient` unless that is NULL. It needs no
    GIL, and any number of threads may call it at once. It is valid as long as this object or its `ctypes` lives.
    """

    def __init__(self, objective: _rust.Objective, size: int) -> None:
        owner = _rust.Pointer(objective)
        self.size, self.address = size, owner.address
        function: Any = _PROTOTYPE(owner.address)
        self.ctypes, function._owner = function, owner

    def __repr__(self) -> str:
        return f"<Pointer to double (const double x[{self.size}], double gradient[{self.size}]) at {self.address:#x}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an address means nothing to another process: send the function, and call f.pointer there")

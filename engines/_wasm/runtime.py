"""Compiling a module with wasmtime, and calling it at the least cost."""

import ctypes
import os
import resource
from functools import cache, partial
from typing import Any

import numpy as np
import wasmtime
from numpy.typing import NDArray
from wasmtime import _ffi as ffi

from gradrace.engines._wasm.codegen import Program

# `Func.__call__` looks up the signature and converts arguments in Python on each call, which outweighs a
# small graph. So this uses the C API beneath it. Indexing the library gives a function without `argtypes`,
# which ctypes would check each time.
_call_unchecked = ffi.dll["wasmtime_func_call_unchecked"]
_call_unchecked.restype = ctypes.c_void_p


# wasmtime compiles on one pool of threads for the whole process. A fork copies the pool without its threads.
_POOL_OWNER = os.getpid()


def engine(parallel: bool) -> wasmtime.Engine:
    limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
    return _engine(parallel and os.getpid() == _POOL_OWNER, limited)


@cache
def _engine(parallel: bool, limited: bool) -> wasmtime.Engine:
    """wasmtime caches no compiled code unless it is asked to."""
    config = wasmtime.Config()
    config.parallel_compilation = parallel
    config.cranelift_opt_level = "speed"
    if limited:
        # By default each instance reserves over 4 GiB of addresses, which spares the code its bounds checks.
        config.memory_reservation = config.memory_reservation_for_growth = config.memory_guard_size = 0
    return wasmtime.Engine(config)


class Instance:
    """A module with a memory of its own, for one thread at a time. `points` and `results` are views of it."""

    def __init__(
        self, engine: wasmtime.Engine, module: wasmtime.Module, program: Program, n_inputs: int, dtype: str
    ) -> None:
        self._store = store = wasmtime.Store(engine)
        exports: Any = wasmtime.Instance(store, module, []).exports(store)
        memory, rows = exports["memory"].get_buffer_ptr(store), program.rows
        self.points: NDArray[Any] = np.ndarray((rows, n_inputs), dtype, memory, program.points)
        self.results: NDArray[Any] = np.ndarray((rows,), dtype, memory, program.results)
        self._argument = ffi.wasmtime_val_raw_t()
        self._trap = ctypes.POINTER(ffi.wasm_trap_t)()
        # Unchecked is sound, as `run` is ours and takes one i64.
        self._call = partial(
            _call_unchecked,
            store._context(),
            ctypes.byref(exports["run"]._func),
            ctypes.byref(self._argument),
            ctypes.c_size_t(1),
            ctypes.byref(self._trap),
        )

    def run(self, n: int) -> None:
        """Turn the first n `points` into their gradients, and put their values in `results`."""
        self._argument.i64 = n
        if error := self._call():
            raise wasmtime.WasmtimeError._from_ptr(ctypes.cast(error, ctypes.POINTER(ffi.wasmtime_error_t)))
        if self._trap:
            trap = ctypes.pointer(self._trap.contents)
            ctypes.memset(ctypes.byref(self._trap), 0, ctypes.sizeof(self._trap))
            raise wasmtime.Trap._from_ptr(trap)

    def batch(self, X: NDArray[Any], values: NDArray[Any], grads: NDArray[Any]) -> None:
        rows = len(self.points)
        for start in range(0, len(X), rows):
            n = min(rows, len(X) - start)
            self.points[:n] = X[start : start + n]
            self.run(n)
            values[start : start + n], grads[start : start + n] = self.results[:n], self.points[:n]

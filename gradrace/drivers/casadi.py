"""CasADi's sparse Jacobians and Hessians, of each scenario as CasADi's users would write it.

It calls `jacobian` and `hessian`, in float64 only. Which kind of expression is faster depends on the scenario and the
size, so each of these forms is built from nothing:

- MX, in which an instruction covers a whole vector. `cse` costs little there, and saves up to a third of a call.
- SX, in which the zeros of the seeds are gone. `cse` saves up to a fifth of a call, costs as much, and stays off.
- For a Jacobian, SX in reverse mode. CasADi picks the mode of fewer colours, which need not give fewer instructions.
- Each SX as C, where tcc is installed: see the engine `casadi`. That about halves the time of a call.

These were slower in total wherever they were tried: `map` of an SX function, MX compiled by tcc or gcc, `expand` of
the MX derivative, and a Hessian as the plain Jacobian of the gradient.

A call goes through `Function.buffer`, and returns the nonzeros in an array that it fills again each time. A Hessian is
its upper triangle, as CasADi hands it to Ipopt.
"""

from collections.abc import Iterator
from typing import Any

import casadi as ca
import numpy as np

import gradrace as gr
from gradrace.drivers.casadi_models import expression
from gradrace.drivers.model import Entries, Form, Model, warm_up
from gradrace.engines import _stack, _tcc
from gradrace.engines.casadi import compiled

VERSION = ca.__version__

#: Past this, SX has no further forms: C waits for memory as the virtual machine does, and reverse mode takes too long
#: to build, as its colours grow with the observations of a camera.
MOST_INSTRUCTIONS = 1_000_000


def setup() -> None:
    warm_up(forms)


def forms(model: Model, *, dtype: str, threads: int) -> Iterator[Form]:
    if dtype != "float64":
        raise gr.Unsupported("CasADi's virtual machine computes in float64")
    yield _buffered(_function(model, ca.MX, cse=True), model, "MX with cse on its virtual machine")
    built = []  # kept, so that no form pays for freeing another
    for reverse in (False,) if model.hessian else (False, True):
        name = "SX in reverse mode" if reverse else "SX"
        built.append(scalar := _function(model, ca.SX, reverse=reverse))
        yield _buffered(scalar, model, f"{name} on its virtual machine")
        if scalar.n_instructions() > MOST_INSTRUCTIONS:
            return
        frame = 8 * scalar.sz_w()  # the C has its work on the stack
        if frame <= _stack.LARGE and (tcc := _tcc.version()):
            built.append(again := _function(model, ca.SX, reverse=reverse))
            yield _buffered(compiled(again), model, f"{name} on {tcc}", frame)


def _function(model: Model, kind: Any, *, cse: bool = False, reverse: bool = False) -> Any:
    x = kind.sym("x", model.graph.n_inputs)
    y = expression(model, x)
    if model.weights is not None:
        y = ca.dot(ca.DM(model.weights), y)
    matrix = ca.triu(ca.hessian(y, x)[0]) if model.hessian else ca.jacobian(y, x, {"allow_forward": not reverse})
    return ca.Function("derivative", [x], [ca.cse(matrix) if cse else matrix])


def _buffered(function: Any, model: Model, settings: str, frame: int = 0) -> Form:
    point, nonzeros = np.zeros(function.nnz_in(0)), np.zeros(function.nnz_out(0))
    buffer, evaluate = function.buffer()
    buffer.set_arg(0, point.data)
    buffer.set_res(0, nonzeros.data)
    run = _stack.with_room(evaluate, frame)

    def call(x: Any, _: Any = buffer) -> Any:  # `run` does not keep the buffer alive
        point[:] = x
        run()
        return nonzeros

    def entries(values: Any) -> Entries:
        rows, columns = np.array(function.sparsity_out(0).get_triplet(), int)
        listed = Entries(rows, columns, values)
        return listed.mirrored() if model.hessian else listed

    return Form(call, entries, settings)

"""An engine in C++, which gets each graph as a file. Try `gradrace check examples/cpp/engine.py`."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
import weakref
from ctypes import c_char_p, c_double, c_size_t, c_void_p
from pathlib import Path

import numpy as np

import gradrace as gr

NAME = "my-cpp"


def setup():
    global library
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise gr.Unavailable(f"there is no C++ compiler called {compiler[0]}: install one, or name it in CXX")
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("tape.cpp"), Path(folder, "tape.so")
        subprocess.run([*compiler, "-std=c++20", "-O2", "-shared", "-fPIC", source, "-o", built], check=True)
        library = ctypes.CDLL(str(built))
    library.graph_read.argtypes, library.graph_read.restype = [c_char_p, c_char_p, c_size_t], c_void_p
    library.graph_gradient.argtypes, library.graph_gradient.restype = [c_void_p] * 3, c_double
    library.graph_free.argtypes, library.graph_free.restype = [c_void_p], None


def read(path):
    fault = ctypes.create_string_buffer(200)
    if not (handle := library.graph_read(os.fsencode(path), fault, len(fault))):
        raise ValueError(f"{path}: {fault.value.decode()}")
    return handle


def compile(graph, *, dtype, threads):
    """This module has no EXTRA_OPS, so the graph has only core ops."""
    if dtype != "float64":
        raise gr.Unsupported("the C++ computes in double")
    with tempfile.TemporaryDirectory() as folder:
        graph.save(path := Path(folder, "model.graph"))
        handle = read(path)

    def gradient(x):
        grad = np.empty_like(x)
        return library.graph_gradient(handle, x.ctypes.data, grad.ctypes.data), grad

    weakref.finalize(gradient, library.graph_free, handle)
    return gradient

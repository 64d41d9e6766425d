"""PyTorch under `torch.compile`, whose compiler inductor writes and builds C++ for each graph.

`make_fx` first records what the `torch` engine does, both passes, as one straight-line function. Compiling
that measures faster, to build and to call, than compiling the forward pass and calling `backward`. It also
gives each graph code of its own: dynamo limits the compilations of one function, so it would soon refuse
`interpret`.

Shapes are static, and each is compiled on its first call, so neither mode pays for the other, and a new batch
length costs a new compile. Each compile has an empty cache folder. What belongs to no graph, the probes of
the instruction set and the precompiled header, is kept in gradrace's cache. `fullgraph` is on, and inductor's
options are its defaults, with fast-math held off. `force_pointwise_cat` halves the time of a call but compiles four
times slower.
"""

import os
import shutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch._inductor import codecache, config, cpp_builder, cpu_vec_isa, exc
from torch._inductor.utils import fresh_cache
from torch.fx.experimental.proxy_tensor import make_fx

import gradrace as gr
from gradrace import cache
from gradrace.engines import _torch

VERSION = str(torch.__version__)
EXTRA_OPS = tuple(_torch.EXTRA_RULES)

_OPTIONS = {
    "force_disable_caches": True,  # a remote cache outlives an empty folder
    "cpp.enable_unsafe_math_opt_flag": False,
}


class Inductor(_torch.Kernel):
    def __init__(self, graph: gr.Graph, dtype: str, threads: int) -> None:
        super().__init__(graph, dtype, threads)
        self.programs: dict[torch.Size, Callable[[Tensor], tuple[Tensor, Tensor]]] = {}

    def evaluate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if x.shape not in self.programs:
            self.programs[x.shape] = self.compiled(x)
        return self.programs[x.shape](x)

    def compiled(self, example: Tensor) -> Any:
        def both_passes(x: Tensor) -> tuple[Tensor, Tensor]:
            # Inductor writes a constant that is made this way into its C++ as a literal.
            return self.value_and_grad(x, [x.new_full(x.shape[:-1], number) for number in self.numbers])

        with torch.inference_mode(False):
            module = make_fx(both_passes)(example.clone())
        with module.graph.inserting_after(next(iter(module.graph.nodes))):
            module.graph.call_function(_refuse_eager)
        module.recompile()
        with torch._dynamo.config.patch(caching_precompile=False):
            return torch.compile(module.forward, fullgraph=True, dynamic=False, backend=_cold_inductor)


def _refuse_eager() -> None:
    """Dynamo traces this to nothing, so it runs only where torch has fallen back to eager."""
    if not torch.compiler.is_compiling():
        raise gr.Unavailable(
            "torch.compile is switched off: unset TORCHDYNAMO_DISABLE and TORCH_COMPILE_DISABLE, "
            "and leave torch.compiler.set_stance at its default"
        )


def _cache_folder() -> Path:
    return cache.folder(f"inductor/{cache.key(str(torch.__version__))}")


def _cold_inductor(module: Any, inputs: list[Tensor]) -> Any:
    # Inductor has no setting for where its header goes, and puts it in the temporary folder.
    headers = _cache_folder() / "headers"
    folders: dict[str, Any] = {"_HEADER_DIR": str(headers), "_HEADER_LOCK_DIR": str(headers / "locks")}
    with fresh_cache(), config.patch(_OPTIONS), patch.multiple(codecache, create=True, **folders):
        return torch._inductor.compile(module, inputs)


def _find_tools() -> None:
    """What inductor uses from outside torch."""
    mac = sys.platform == "darwin"
    try:
        cpp_builder.get_cpp_compiler()
    except exc.InvalidCxxCompiler as error:
        command = "xcode-select --install" if mac else "sudo apt install g++"
        raise gr.Unavailable(f"torch.compile needs a C++ compiler; install one with: {command}") from error
    if not shutil.which("openssl"):  # it hashes the precompiled header
        command = "brew install openssl" if mac else "sudo apt install openssl"
        raise gr.Unavailable(f"torch.compile needs the program openssl; install it with: {command}")
    if not mac and not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        command = f"sudo apt install python3.{sys.version_info.minor}-dev"
        raise gr.Unavailable(f"torch.compile needs Python's C headers; install them with: {command}")


def setup() -> None:
    """Find the tools, probe the instruction set, and compile a tiny graph to load all the rest."""
    _find_tools()
    with cache.checked(_cache_folder()):
        with patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=str(_cache_folder())):
            cpu_vec_isa.pick_vec_isa()
        Inductor(gr.trace(lambda x: gr.softmax(x)[0], 2), "float64", 1)(np.ones(2))


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Inductor:
    return Inductor(graph, dtype, threads)

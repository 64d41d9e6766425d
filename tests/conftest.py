import os
import re
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["skips"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# `rust-tuned` then verifies all the code that it compiles, here and in each process that a test starts.
os.environ["GRADRACE_VERIFY"] = "1"

# A shell's background job ignores SIGINT, and so would every process that a test starts and interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

if "PYTEST_XDIST_WORKER" not in os.environ:  # workers inherit the folder, so each library and header is built once
    _cache = tempfile.TemporaryDirectory(prefix="gradrace-tests-")
    os.environ["GRADRACE_CACHE_DIR"] = _cache.name

#: The files whose tests of one outside library share a worker, which alone then imports it and warms it up.
_BY_LIBRARY = {"test_adapters", "test_composed_ops", "test_conformance", "test_library", "test_ops", "test_tensor"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The groups for `--dist loadgroup`. Any other file is one group, so that it builds its fixtures once."""
    for item in items:
        library = item.path.stem in _BY_LIBRARY and re.search("torch|jax|tensorflow|drjit|numba", item.name)
        item.add_marker(pytest.mark.xdist_group(library[0] if library else item.path.stem))

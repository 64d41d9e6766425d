import os
import signal
import tempfile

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

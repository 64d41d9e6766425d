import os
import tempfile

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" not in os.environ:  # workers inherit the folder, so each library and header is built once
    _cache = tempfile.TemporaryDirectory(prefix="gradrace-tests-")
    os.environ["GRADRACE_CACHE_DIR"] = _cache.name

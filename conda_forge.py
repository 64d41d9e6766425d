"""Install programs from conda-forge without root or conda: python conda_forge.py FOLDER PACKAGE...

nox and .ci/run call this for what PyPI does not have. It needs py-rattler, which is conda's installer as a library.
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

import rattler
from rattler.networking import RetryMiddleware

#: Seconds for one request. That of the index is short, as it is the one that waits behind a silent firewall.
INDEX_TIMEOUT, PACKAGE_TIMEOUT = 45, 600


async def install(folder: Path, packages: list[str]) -> None:
    """The folder is replaced, and appears only when it is whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    quick, patient = (rattler.Client([RetryMiddleware(1)], timeout=limit) for limit in (INDEX_TIMEOUT, PACKAGE_TIMEOUT))
    with tempfile.TemporaryDirectory(prefix=f"{folder.name}-", dir=folder.parent) as scratch:
        cache, staged = Path(scratch, "cache"), Path(scratch, "staged")
        gateway, machine = rattler.Gateway(cache_dir=cache, client=quick), rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, gateway=gateway, virtual_packages=machine)
        await rattler.install(records, staged, cache_dir=cache, client=patient, alternative_target_prefix=folder)
        shutil.rmtree(folder, ignore_errors=True)
        staged.rename(folder)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        asyncio.run(install(Path(sys.argv[1]).absolute(), sys.argv[2:]))
    except Exception as error:  # rattler's errors have no base class of their own
        sys.exit(f"cannot install {', '.join(sys.argv[2:])} from conda-forge: {' '.join(str(error).split())}")

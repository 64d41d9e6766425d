"""The process in which one engine is loaded and timed: `python -m gradrace.race.worker FOLDER TIMEOUT`."""

import faulthandler
import json
import os
import pickle
import signal
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import psutil

from gradrace.compiled import loader
from gradrace.errors import InputError, Unsupported
from gradrace.race import machine_faults, namesakes, sources
from gradrace.race.protocol import JOB_FILE, NEWS_FILE, Job, Tell
from gradrace.race.warden import SET_UP_FILE
from gradrace.runs import process


def work(job: Job, folder: Path, tell: Tell, deadline: float) -> None:
    task = job.task
    if task:
        pin(task.threads)
    tell(phase="import")
    namesakes.arrange(job.engine, task.users_file if task else None)
    start = perf_counter()
    try:
        engine = task.load(job.engine) if task else loader.load(job.engine)
    except InputError:
        tell(not_an_engine=True)
        raise
    import_s = perf_counter() - start
    tell(**{name.lower(): str(value) for name in ("NAME", "VERSION") if (value := getattr(engine, name, None))})
    if not task:
        tell(**sources.loaded(engine))
        return

    tell(phase="setup")
    start = perf_counter()
    loader.set_up(engine)
    setup_s = perf_counter() - start
    (folder / SET_UP_FILE).touch()

    tell(sample={"import_s": import_s, "setup_s": setup_s, **task.perform(engine, tell, deadline)})


def pin(threads: int) -> None:
    """Keep this process and its children on `threads` cores, so that no library helps itself to more."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores(threads))


def cores(n: int) -> list[int]:
    """`n` of those that this process may use, starting with the one that it is on. Linux only."""
    here = psutil.Process().cpu_num()
    return sorted(os.sched_getaffinity(0), key=lambda core: core != here)[:n]


def failure(error: BaseException) -> dict[str, str]:
    if isinstance(error, Unsupported):
        return {"status": "unsupported", "reason": str(error) or "the engine gave no reason"}
    if cause := machine_faults.cause(_messages(error)):
        detail = f"{type(error).__name__}: {error}"[:400]
        return {"status": machine_faults.STATUS, "reason": machine_faults.reason(cause, detail)}
    if isinstance(error, ImportError):
        return {"status": "unavailable", "reason": str(loader.as_unavailable(error))}
    if isinstance(error, InputError):
        return {"status": "crashed", "reason": str(error)}
    return process.crash(error)


def _messages(error: BaseException) -> str:
    """The messages of the error and of those that led to it, with what any failed command printed."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or link.__context__
    return "\n".join(f"{link} {getattr(link, 'stderr', '')}" for link in chain)


def main() -> None:
    folder, deadline = Path(sys.argv[1]), perf_counter() + float(sys.argv[2])
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # as a KeyboardInterrupt it would pass for the engine's own error
    job = pickle.loads((folder / JOB_FILE).read_bytes())
    with (folder / NEWS_FILE).open("w") as news:

        def tell(**fields: Any) -> None:
            print(json.dumps(fields | {"peak_rss_bytes": process.peak_rss_bytes()}), file=news, flush=True)

        try:
            work(job, folder, tell, deadline)
            tell(phase="done")
        except BaseException as error:
            tell(**failure(error))
    os._exit(0)  # an engine's threads or exit handlers must not hold the cell up


if __name__ == "__main__":
    main()

"""The long run: draws programs until the time or the count is reached, and shrinks each that fails."""

import argparse
import os
import random
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import count, islice, takewhile
from multiprocessing import get_context

from differential.comparing import Tally, disagreement, draw
from gradrace import _rust
from gradrace.conformance.shrinking import smallest

CHUNK, SHRINKING_S = 200, 60


def run(seeds):
    """The seeds that fail, the tally, and how often each rewrite and instruction occurred."""
    tally, before = Tally(), Counter(_rust.census())
    failing = [seed for seed in seeds if disagreement(draw(seed), seed, tally)]
    return failing, tally, Counter(_rust.census()) - before


def apart(function, *args):
    """Calls it in a process of its own, so that a crash is a finding."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(function, *args).result()


def run_apart(seeds):
    try:
        return apart(run, seeds)
    except BrokenProcessPool:
        if len(seeds) == 1:
            return seeds, Tally(programs=1), Counter()
        first, second = run_apart(seeds[: len(seeds) // 2]), run_apart(seeds[len(seeds) // 2 :])
        return tuple(a + b for a, b in zip(first, second, strict=True))


def show_shrunk(seed):
    def fault(program):
        try:
            return apart(disagreement, program, seed)
        except BrokenProcessPool:
            return "the process died"

    program = smallest(draw(seed), lambda program: program.simpler(), fault, SHRINKING_S)
    print(f"\nSeed {seed}: {fault(program)}\n{program}\n", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="nox -s differential --", description=__doc__)
    parser.add_argument("--programs", type=int, help="how many to draw")
    parser.add_argument("--minutes", type=float, help="how long to draw (default: 5, or no limit with --programs)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="of the first (default: any)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes; 0 runs in this one")
    parser.add_argument("--show", type=int, default=3, help="how many failing programs to shrink (default: 3)")
    parser.add_argument("--census", action="store_true", help="list the count of every rewrite and instruction")
    args = parser.parse_args()
    minutes = args.minutes or (5 if args.programs is None else float("inf"))
    get_context("forkserver").set_forkserver_preload(["differential.comparing", "differential.__main__"])

    start, failing, tally, census = time.monotonic(), [], Tally(), Counter()
    seeds = islice(count(args.seed), args.programs)
    chunks = iter(lambda: list(islice(seeds, CHUNK if args.jobs else 1)), [])
    chunks = takewhile(lambda _: time.monotonic() < start + 60 * minutes, chunks)
    print(f"Drawing from seed {args.seed}, for {', '.join(_rust.ISAS)}.", flush=True)
    with ThreadPoolExecutor(args.jobs or 1) as pool:
        while some := list(islice(chunks, 5 * args.jobs or 50)):
            for found, counted, occurred in pool.map(run_apart, some) if args.jobs else map(run, some):
                for seed in found[: max(0, args.show - len(failing))]:
                    show_shrunk(seed)
                failing, tally, census = failing + found, tally + counted, census + occurred
            print(
                f"{tally.programs:,} programs, {len(failing):,} failing, {time.monotonic() - start:.0f} s", flush=True
            )

    rarest = sorted(_rust.census(), key=census.__getitem__)
    print("Rewrites and instructions:" if args.census else "The rarest rewrites and instructions:")
    for name in _rust.census() if args.census else rarest[:5]:
        print(f"{census[name]:>15,}  {name}")
    print(f"{tally.numbers:,} numbers, of which {tally.excused:,} differ by rounding or the plain engine's fault.")
    print(f"Failing seeds: {', '.join(map(str, failing[:50]))}" if failing else "No disagreement.")
    return bool(failing)


if __name__ == "__main__":
    from differential.__main__ import main  # under the name by which the workers know its functions

    sys.exit(main())

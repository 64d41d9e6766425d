"""A fixed piece of work, whose time says how fast the machine is at the moment.

Histories divide by that time, so the loop must never change. Like a tape, it gathers, runs a chain of dependent
additions, and scatters. All three are plain scalar loops inside numpy: no engine's code runs, and next to no Python.
"""

import statistics
import time

import numpy as np

VALUES = 8192
ROUNDS = 16
REPEATS = 9

_ORDER = np.arange(VALUES) * 5063 % VALUES  # an odd stride visits each value once


def loop() -> float:
    """Returns a checksum, which is exact, as every value is a whole number under 2**53."""
    values, gathered, sums = np.arange(VALUES, dtype=np.float64), np.empty(VALUES), np.empty(VALUES)
    checksum = 0.0
    for k in range(ROUNDS):
        values.take(_ORDER, out=gathered, mode="clip")
        np.add.accumulate(gathered, out=sums)
        checksum += np.bincount(_ORDER, sums)[k]
    return float(checksum)


def seconds() -> float:
    """The median time of the loop, which a cold cache or one interruption does not move."""
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        loop()
        times.append(time.perf_counter() - start)
    return statistics.median(times)

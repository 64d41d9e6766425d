"""What an op costs, and what each technique is worth: `python benchmarks/worth.py`, in under three minutes.

These are the tables of docs/speed.md. They need a quiet machine.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from cases import Case, chosen, figure, mean, parser, print_table
from warm import MODES, Variants, fastest

import gradrace as gr
from gradrace import _rust
from gradrace.runs.timing import time_calls

SIZE, EVALS = 10_000, 10_000
#: These graphs have no rows to share work. jobs.py times that.
TECHNIQUES = [name for name in _rust.TECHNIQUES if name != "hoist"]

#: For a technique and a mode, each case's total time without it over that with it.
Slowdowns = dict[tuple[str, str], dict[str, float]]


def costs(case: Case, slowdowns: Slowdowns) -> list[str]:
    """The case's row of nanoseconds for an op. It also adds the case to `slowdowns`."""
    workload, compiling, running = case.build(SIZE, 0), [], []
    for mode in MODES:
        variants = Variants(case.name, workload, mode, ["", *TECHNIQUES])
        compile_s, eval_s = variants.compile_s(), variants.eval_s()
        total_s = {off: compile_s[off] + EVALS * eval_s[off] for off in compile_s}
        for off in TECHNIQUES:
            slowdowns[off, mode][case.name] = total_s[off] / total_s[""]
        compiling.append(compile_s[""])
        running.append(eval_s[""])
    times = [fastest({"": workload.trace})[""], *compiling, *running]
    return [f"`{case.name}`", *(figure(1e9 * seconds / variants.graph.size) for seconds in times)]


def worth(slowdowns: Slowdowns) -> Iterator[list[str]]:
    for off in TECHNIQUES:
        row = [f"`{off}`"]
        for ratios in (slowdowns[off, mode] for mode in MODES):
            most = max(ratios, key=ratios.__getitem__)
            row += [f"{mean(ratios.values()):.2f}", f"{ratios[most]:.2f} (`{most}`)"]
        yield row


def main(argv: list[str] | None = None) -> None:
    cases = [case for cases in chosen(parser(__doc__).parse_args(argv)).values() for case in cases]
    slowdowns: Slowdowns = defaultdict(dict)
    heads = ["Graph", "Trace", "Compile, loop", "Compile, batch", "Run, loop", "Run, batch"]
    print_table(heads, (costs(case, slowdowns) for case in cases))
    print_table(["Without", "Loop", "Most", "Batch", "Most"], worth(slowdowns))

    f, points = gr.compile(gr.trace(lambda x: x[0] * x[1], 2)), np.ones((1000, 2))
    print(f"A call on a graph of one op: {1e3 * min(time_calls(f, points)[0] for _ in range(100)):.2f} µs")


if __name__ == "__main__":
    main()

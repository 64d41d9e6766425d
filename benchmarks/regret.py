"""How well `rust-tuned` chooses among its back ends: `python benchmarks/regret.py`, in about two minutes.

The regret on a graph is the run time with the default choice over that with the best forced one. It is under 1 where
the default mixes back ends and so beats each alone. Differences under about 10% are noise.
"""

from collections.abc import Iterator
from itertools import product

from cases import Case, chosen, figure, mean, parser, print_table
from warm import MODES, Variants

#: For each mode, the settings of GRADRACE_OFF that leave the chooser one way to run a graph.
FORCED = {
    "loop": {"wide": "choose", "wide without jit": "choose,jit", "narrow": "wide"},
    "batch": {"packed": "choose", "interpreted": "choose,packed", "by rows": "lanes"},
}


def regret(case: Case, size: int, mode: str) -> tuple[float, list[str]]:
    """The regret, and the microseconds of the default and of each forced choice."""
    settings = ["", *FORCED[mode].values()]
    eval_s = Variants(case.name, case.build(size, 0), mode, settings).eval_s()
    default, *forced = (eval_s[off] for off in settings)
    return default / min(forced), [figure(1e6 * seconds) for seconds in (default, *forced)]


def main(argv: list[str] | None = None) -> None:
    flags = parser(__doc__)
    flags.add_argument("--sizes", nargs="+", type=int, default=[1_000, 10_000, 100_000], metavar="OPS")
    flags.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    flags.add_argument("--each", action="store_true", help="add a table of each graph's times")
    args = flags.parse_args(argv)
    sets = chosen(args)
    each: dict[str, list[list[str]]] = {mode: [] for mode in args.modes}

    def rows() -> Iterator[list[str]]:
        for mode, (title, cases), size in product(args.modes, sets.items(), args.sizes):
            regrets = {}
            for case in cases:
                regrets[case.name], times = regret(case, size, mode)
                each[mode].append([f"`{case.name}`", f"{size:,}", *times, f"{regrets[case.name]:.2f}"])
            worst = max(regrets, key=regrets.__getitem__)
            yield [mode, title, f"{size:,}", f"{mean(regrets.values()):.2f}", f"{regrets[worst]:.2f} (`{worst}`)"]

    print_table(["Mode", "Graphs", "Ops", "Regret", "Worst"], rows())
    print("Forced:", ", ".join(way for mode in args.modes for way in FORCED[mode]), end="\n\n")
    for mode in args.modes if args.each else ():
        ways = [f"{way}, µs" for way in ("Default", *FORCED[mode])]
        print_table([f"Graph, {mode}", "Ops", *ways, "Regret"], each[mode])


if __name__ == "__main__":
    main()

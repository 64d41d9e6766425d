"""Add runs to a history file, and plot each engine over commits."""

import argparse
from pathlib import Path

from gradrace.cli.printing import say
from gradrace.errors import InputError
from gradrace.files import locked, refuse_foreign, replacing
from gradrace.runs import history
from gradrace.runs.results import Results

PICTURES = (".svg", ".png", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="DIR", type=Path, nargs="*", help="a run's folder, or its results.json; with none, only plot"
    )
    parser.add_argument("--file", metavar="FILE", type=Path, default=history.FILE_NAME, help="default: %(default)s")
    parser.add_argument("--plot", metavar="FILE", type=Path, help=f"{', '.join(PICTURES)} (default: beside it, .svg)")
    parser.add_argument("--commit", metavar="NAME", help="what the run measured (default: gradrace's own commit)")


def run(args: argparse.Namespace) -> int:
    file: Path = args.file
    if file.is_dir():
        file /= history.FILE_NAME
    plot: Path = args.plot or file.with_suffix(".svg")
    if plot.suffix.lower() not in PICTURES:
        raise InputError(f"--plot must end in one of {', '.join(PICTURES)}, which {plot} does not")
    if plot.resolve() == file.resolve():
        raise InputError(f"the plot would replace {file}: give --file a name that ends in .json")

    from gradrace.report.analysis import trends
    from gradrace.report.plots import history as picture  # matplotlib takes a second to load
    from gradrace.report.plots import history_file

    if not plot.is_file() or plot.stat().st_size:  # an empty one is what `mktemp` makes
        refuse_foreign([plot], history_file.is_ours, "choose another --plot")
    if args.runs:
        runs = _add(args.runs, file, args.commit)
    elif args.commit:
        raise InputError("--commit names the run to add: give its folder too")
    elif not file.exists():
        raise InputError(f"there is no {file} yet: give a run's folder to start it, or another --file")
    elif not (runs := history.load(file)):
        raise InputError(f"{file} has no runs: give a run's folder to add one")

    lines = trends.lines(runs)
    plot.parent.mkdir(parents=True, exist_ok=True)
    drawn = picture.render(runs, lines, plot.suffix[1:].lower())
    with replacing(plot.resolve()) as draft:
        draft.write(drawn)
    for line in [*trends.latest(runs, lines), f"Plot: {plot}"]:
        say(line)
    return 0


def _add(paths: list[Path], file: Path, commit: str | None) -> list[Results]:
    """Adds all or none."""
    entries = [history.entry(path) for path in paths]
    folder = file.resolve().parent
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, wait=True):  # or the later writer would drop what the earlier added
        runs = history.load(file) if file.exists() else []
        added = [history.add(runs, entry, commit) for entry in entries]
        history.save(runs, file)
    for path, new in zip(paths, added, strict=True):
        say(f"Added {path} to {file}." if new else f"{path} is already in {file}.")
    return runs

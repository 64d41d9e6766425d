"""`graph` cells that time only the graph of a user's function or file, as the gate does. `own_line` builds on them."""

from typing import Any

from gradrace.race.kinds.graph import GraphKind
from gradrace.race.options import Options
from gradrace.race.own import Own
from gradrace.race.own_problem import OwnProblem
from gradrace.runs.results import Cell, Key


class OwnKind(GraphKind):
    def __init__(self, options: Options, own: Own) -> None:
        super().__init__(options)
        self.own, self.posed = own, OwnProblem(own, options.seed)
        self.files_read = own.files_read

    def settled(self, key: Key) -> Key:
        return key._replace(size=self.own.size)

    def describe(self, scenario: str) -> dict[str, Any]:
        own, graph = self.own, self.own.graph
        n_points = None if own.points is None else len(own.points)
        about = f"Your own {'function' if own.function else 'graph'} of {graph.n_inputs:,} inputs"
        about += f" and {graph.n_data:,} data values" * (graph.n_data > 0)
        about += {None: ", at drawn points.", 1: ", at your one point."}.get(n_points, f", at your {n_points} points.")
        return {"about": about, "ranked": True, "own": True, "points": n_points, "data_hash": own.digest}

    def problem(self, cell: Cell) -> OwnProblem:
        return self.posed

"""`training`: a trainer fits a BPR model to ratings, and is scored on those held out."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from gradrace import training
from gradrace.race.kinds.kind import Kind, mean, spread
from gradrace.race.options import Options
from gradrace.race.protocol import Outcome, Task, Tell
from gradrace.runs.results import Cell, Key

CHANCE = 0.55  # an AUC of 0.5, and a margin many times its noise on the generated data


@dataclass(frozen=True)
class TrainingTask(Task):
    ratings: training.Ratings
    seed: int

    def load(self, engine: str) -> Any:
        return training.load(engine)

    def perform(self, engine: Any, tell: Tell, deadline: float) -> dict[str, Any]:
        tell(phase="run")
        fit = engine.train(self.ratings, threads=self.threads, seed=self.seed)
        try:
            auc = training.auc(self.ratings, fit)
        except FloatingPointError:
            auc = None
        return {"compile_s": fit.compile_s, "epoch_s": fit.epoch_s, "auc": auc}


class TrainingKind(Kind):
    scenarios: ClassVar = {"bpr-training": "Fitting wyrm's ranking model to ratings, with sparse updates."}
    entrants = training.TRAINERS

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.ratings = training.read(options.ratings) if options.ratings else training.generated(options.seed)
        self.files_read = [f"Read {self.ratings.about}"] if options.ratings else []

    def settled(self, key: Key) -> Key:
        return key._replace(size=self.ratings.n_train, mode="batch", dtype=training.DTYPE)

    def describe(self, scenario: str) -> dict[str, Any]:
        return super().describe(scenario) | {"own_data": bool(self.options.ratings), "data_hash": self.ratings.digest}

    def task(self, cell: Cell, whole_under: float = 0.0) -> Task:
        return TrainingTask(cell.threads, self.ratings, self.options.seed)

    def check(self, cell: Cell, outcomes: Sequence[Outcome]) -> None:
        aucs = [outcome.sample["auc"] for outcome in outcomes]
        if None in aucs:
            cell.status, cell.reason = "wrong", "the learnt embeddings are not finite"
            return
        cell.status, cell.auc = "ok", statistics.median(aucs)
        if min(aucs) <= CHANCE and not self.options.ratings:  # a user's data may hold nothing to learn
            cell.status, cell.reason = "wrong", f"a held-out AUC of {min(aucs):.3f} is no better than chance"

    def measure(self, cell: Cell) -> None:
        cell.compile_s = compile_s = mean(cell, "compile_s")
        epoch_s = statistics.fmean(time for sample in cell.samples for time in sample["epoch_s"])
        cell.spread = spread(cell, "epoch_s")
        cell.epochs = epochs = len(cell.samples[0]["epoch_s"])
        cell.epoch_s, cell.total_s = epoch_s, compile_s + epochs * epoch_s
        cell.evals, cell.eval_s = epochs * cell.size, epoch_s / cell.size

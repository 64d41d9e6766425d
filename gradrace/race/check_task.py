"""Running the conformance suite on an engine in a worker, so that a crash or a hang is a finding."""

import signal
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from gradrace.compiled import compile_with
from gradrace.race.protocol import Task, Tell

if TYPE_CHECKING:
    from gradrace.conformance.trial import Findings


@dataclass(frozen=True)
class CheckTask(Task):
    """An alarm, set anew for each graph, ends the process even if it hangs in native code."""

    dtype: str
    patience: float

    def load(self, engine: str) -> Any:
        signal.setitimer(signal.ITIMER_REAL, self.patience)
        return super().load(engine)

    def perform(self, engine: Any, tell: Tell, deadline: float) -> dict[str, Any]:
        from gradrace.conformance.trial import Trial  # the oracle is slow to import, and `bench` need not wait

        def begin(found: "Findings") -> None:
            signal.setitimer(signal.ITIMER_REAL, self.patience)
            tell(phase="run", sample={"findings": asdict(found)})

        compile = partial(compile_with, engine, dtype=self.dtype, threads=self.threads)
        return {"findings": asdict(Trial(compile, self.dtype, begin, self.patience).run())}

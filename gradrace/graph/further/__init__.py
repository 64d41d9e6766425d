"""The ops that can be made of others. docs/contributing.md says how to add one.

A branch that is not taken is still computed, so each gets operands at which it is finite: a NaN there would be
harmless, but makes `rust-tuned` run the point again. `abs` and `maximum` serve only to decide, as their slopes at a
kink would be wrong for a smooth function.
"""

from gradrace.graph.further.elementary import ELEMENTARY
from gradrace.graph.further.gamma import GAMMA
from gradrace.graph.further.quantiles import QUANTILES
from gradrace.graph.further.selecting import SELECTING

FURTHER = sorted(SELECTING + ELEMENTARY + GAMMA + QUANTILES, key=lambda op: op.code)

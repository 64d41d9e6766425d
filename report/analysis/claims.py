"""The claims table: what three articles report, beside what this run measured."""

from collections import Counter
from typing import NamedTuple

from gradrace.report.analysis import claim_rules as rules
from gradrace.report.analysis import rankings
from gradrace.report.analysis.claim_rules import Need, Part, Rule, Time
from gradrace.report.analysis.sections import Field, Finding, Section, Table, Tone
from gradrace.report.analysis.standings import NOISE
from gradrace.runs.results import TIMED, Results


class Claim(NamedTuple):
    says: str
    compared: str  # what stands for it in a run
    rule: Rule


class Source(NamedTuple):
    credit: str
    caveat: str
    claims: list[Claim]


def _original(engine: str, size: int = 10_000, part: Part = "total", scale: int = 1, dtype: str = "float64") -> Time:
    return Time(Need(engine, "original", size, dtype), part, scale)


def _against_c(says: str, seconds: float, time: Time) -> Claim:
    """A timing of the first article, whose C took 0.99 s."""
    engine, size = time.need.engine, time.need.size
    ours = engine if time.part == "total" else f"{engine}'s {time.part} time"
    ours += "" if size == 10_000 else f" at {size:,} ops"
    ours += "" if time.scale == 1 else f", times {time.scale},"
    ours += "" if time.need.dtype == "float64" else f" in {time.need.dtype}"
    return Claim(says, f"{ours} over c", rules.ratio(time, _original("c"), seconds / 0.99))


def _trace(reference: str) -> Time:
    return Time(Need(reference, "trace-matmul", 450, kind="tensor"), "run")


def _random(engine: str, part: Part = "run") -> Time:
    return Time(Need(engine, "random", 10_000), part)


def _dispatch(size: int) -> Claim:
    def per_op(scenario: str) -> Time:
        return Time(Need("rust", scenario, size), "per op")

    return Claim(
        f"Dispatch on an enum costs more with more kinds of op ({size:,} ops)",
        "rust's time per op in random order, less that in long runs, with 2, 8 and 24 kinds",
        rules.grows([(per_op(f"kinds-{kinds}"), per_op(f"kinds-{kinds}-runs")) for kinds in (2, 8, 24)]),
    )


def _epoch(threads: int) -> Time:
    return Time(Need("rust-hogwild", "bpr-training", None, None, "training", "batch", threads), "epoch")


# fmt: off
SOURCES = [
    Source(
        'Alex Rogozhnikov, "Fastest Autograd in the West" (2023)',
        "Its times are for 10,000 passes over the 10,000 ops of scenario original, on an M1, and each is divided by "
        "its C's 0.99 s. The engines here are written anew, as its listings, the C too, compute wrong gradients. "
        "Its torch and jax ran in float32, and here in float64. Unverified cells count: the gradient underflows.",
        [
            _against_c("torch takes 1,130 s (its estimate)", 1130, _original("torch")),
            _against_c("Eager jax takes 159,000 s (its estimate)", 159_000, _original("jax", 1000, scale=10)),
            _against_c("jax under jit takes 470 s (its estimate)", 470, _original("jax-jit", 1000, scale=10)),
            _against_c("jax's jit compiles 1,000 ops in 47 s", 47, _original("jax-jit", 1000, "compile")),
            _against_c("jax's jit then runs them in 0.66 s", 0.66, _original("jax-jit", 1000, "run")),
            _against_c("torch.compile compiles 100 ops in 4.5 s", 4.5, _original("torch-compile", 100, "compile")),
            Claim("torch runs 100 ops in 10.4 s, and compiled in 4.52 s", "torch's run time over torch-compile's",
                  rules.ratio(_original("torch", 100, "run"), _original("torch-compile", 100, "run"), 10.4 / 4.52)),
            Claim("torch.compile crashes at 1,000 ops", "torch-compile's status",
                  rules.ends(_original("torch-compile", 1000).need, "crashed", (*TIMED, "wrong"))),
            _against_c("Naive Python takes 312 s", 312, _original("python-naive")),
            _against_c("Indexed Python takes 94 s", 94, _original("python-indexed")),
            _against_c("numba takes 41 s", 41, _original("numba")),
            _against_c("Rust takes 1.4 s in float32", 1.4, _original("rust", dtype="float32")),
            Claim("C takes 0.99 s", "c's total",
                  rules.untestable("990 ms", "another machine; it is the unit of the other times", (_original("c"),))),
            _against_c("Generated C compiles in about 60 s", 60, _original("c-codegen", part="compile")),
            _against_c("Generated C runs in about 1 s", 1, _original("c-codegen", part="run")),
            Claim("Generated C takes far longer to compile than to run", "c-codegen's compile time over its run time",
                  rules.ratio(_original("c-codegen", part="compile"), _original("c-codegen", part="run"), 60)),
            Claim("Its wasm engine was never completed", "wasm over c",
                  rules.untestable("no time", "it has no time to compare", (_original("wasm"), _original("c")))),
            Claim("wasm would be slower than C, to judge by exp alone", "wasm's run time over c's",
                  rules.above(_original("wasm", part="run"), _original("c", part="run"))),
        ],
    ),
    Source(
        "This project's reading of that article",
        "The article does not make these claims. They are why its graph is not ranked. The two graphs of the branch "
        "prediction row have the same four ops, but differ in operands and values too, so that test is rough.",
        [
            Claim("Its gradient underflows float64 at 10,000 ops", "c's status, which the reference gradient decides",
                  rules.ends(_original("c").need, "unverified", ("ok",))),
            Claim("At 1,000 ops float64 still holds the gradient", "c's status",
                  rules.ends(_original("c", 1000).need, "ok", ("unverified",))),
            Claim("Its cycle of four ops flatters branch prediction", "c's time per op on random over that on original",
                  rules.above(_random("c", "per op"), _original("c", part="per op"))),
        ],
    ),
    Source(
        'Xiu-Zhe Luo, "Implement Your Own Automatic Differentiation with Julia in ONE day" (YAAD)',
        "The gradient of tr(A B) on 30 by 30 matrices, which is trace-matmul at size 450, written as tensors. "
        "YAAD and its hand-written gradient are in Julia, and their counterparts here in Python and numpy. "
        "The figures are not like for like: the references here write the trace as (A*B.T).sum(), and the article "
        "computes the full matrix product.",
        [
            Claim("A dynamic graph takes 13.4 µs, and a hand-written gradient 8.2 µs", "numpy-dynamic over numpy-hand",
                  rules.ratio(_trace("numpy-dynamic"), _trace("numpy-hand"), 13.4 / 8.2)),
            Claim("So the graph costs 4 to 5 µs", "numpy-dynamic less numpy-hand, per eval",
                  rules.untestable("4 to 5 µs", "another machine and language; the ratio is judged",
                                   (_trace("numpy-dynamic"), _trace("numpy-hand")), gap=True)),
            Claim("torch takes 76.8 µs, against the hand-written gradient", "torch over numpy-hand",
                  rules.ratio(_trace("torch"), _trace("numpy-hand"), 76.8 / 8.2)),
            Claim("torch takes 76.8 µs, against the dynamic graph", "torch over numpy-dynamic",
                  rules.ratio(_trace("torch"), _trace("numpy-dynamic"), 76.8 / 13.4)),
        ],
    ),
    Source(
        "Maciej Kula, on building wyrm, an autodiff library in Rust",
        "Its figures are informal, on matrix nodes whose types are known when Rust compiles. The nodes here are "
        "scalars, linked at run time, on random at 10,000 ops. Its ratings are MovieLens 100K; these have its shape.",
        [
            Claim("A graph is about 30% faster than a vector of enums", "rust's run time over rust-graph's",
                  rules.ratio(_random("rust"), _random("rust-graph"), 1.3)),
            Claim("A graph is about 30% faster than a vector of trait objects", "rust-dyn's run time over rust-graph's",
                  rules.ratio(_random("rust-dyn"), _random("rust-graph"), 1.3)),
            Claim("Trait objects add indirection and defeat inlining", "rust-dyn's run time over rust's",
                  rules.above(_random("rust-dyn"), _random("rust"))),
            _dispatch(10_000),
            _dispatch(100_000),
            Claim("A BPR epoch takes under 20 ms on two cores", "rust-hogwild's epoch on 2 threads",
                  rules.under(_epoch(2), 0.020)),
            Claim("It should scale linearly with cores", "rust-hogwild's epoch on 1 thread over that on 2",
                  rules.scales(_epoch(1), _epoch(2))),
        ],
    ),
]
# fmt: on

_HEADS = ("Claim", "Stated", "This run", "Verdict")
_TONES: dict[str, Tone] = {rules.AGREES: "good", rules.DIFFERS: "bad"}
_INTRODUCTION = (
    "Machines differ, so times are compared as ratios, in loop mode on one thread and in float64 unless stated. "
    f"A ratio agrees if it is within a factor of {rules.FACTOR:g} of the stated one, and keeps any stated gap: "
    f"times within {NOISE:.0%} count as the same. A claim with no figure agrees if its gap is more than "
    f"that, and scaling if it reaches {rules.EFFICIENCY:.0%} of linear. {rankings.ESTIMATED} marks an estimate.",
    f"A claim is {rules.NOT_COMPARABLE} if no run can decide it or a cell did not finish. "
    "One that differs here may well have held where it was made. Those that this run has no cells for are left out.",
)


def needs() -> list[Need]:
    """The cells that a run must have for every claim to be judged."""
    return list(dict.fromkeys(need for source in SOURCES for claim in source.claims for need in claim.rule.needs))


def section(results: Results) -> Section | None:
    """Only the claims that the run has cells for, and nothing unless it decides one."""
    found, counts = [], Counter[str]()
    for source in SOURCES:
        outcomes = [(claim, rules.judge(claim.rule, results)) for claim in source.claims]
        outcomes = [(claim, outcome) for claim, outcome in outcomes if outcome.verdict != rules.NOT_MEASURED]
        counts.update(outcome.verdict for _, outcome in outcomes)
        rows = [
            (
                Field(claim.says, f"Here: {claim.compared}"),
                Field(claim.rule.stated),
                Field(outcome.measured),
                Field(outcome.verdict, outcome.why, _TONES.get(outcome.verdict, "quiet")),
            )
            for claim, outcome in outcomes
        ]
        found += [Table(source.credit, _HEADS, rows, "prose", [source.caveat])] * bool(rows)
    if not (decided := counts[rules.AGREES] + counts[rules.DIFFERS]):
        return None
    text = f"this run agrees with {counts[rules.AGREES]} of the {decided} that it decides, from three articles."
    return Section("Claims", _INTRODUCTION, found, [Finding("Claims", text)])

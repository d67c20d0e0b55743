"""MPI ranks on hosts with a delay between them: a step's time, beside the first release's; and a
cost model of that time, which gives the figures for more ranks than this machine can run."""

import math
import os
import shutil
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from tools.bench.distributed import WIDE
from tools.bench.harness import (
    BUILD,
    OUTPUT,
    PIPELINE,
    WORK,
    Run,
    alternate,
    job,
    options,
    report,
    run,
    summary,
    synthetic_log,
)
from tools.bench.hosts import delayed_hosts, mpirun_across

SHAPES = {"128,64": (), "400,400,400": WIDE}
ROWS, LARGE_TABLE_ROWS = 500_000, 2_000_000
# What the plugin now sets, and a user of the release could have given to mpirun.
TUNED = "--mca", "btl_tcp_eager_limit", "1048576", "--mca", "mpi_yield_when_idle", "0"
MOST_RANKS_FOR_DOUBLING = 4  # as in dist/mpi/mpi.c
MANY_RANKS, MANY_IDS, LINK_BYTES_PER_SECOND = 64, 1e9, 10e9 / 8


@dataclass(frozen=True)
class Case:
    shape: str
    ranks: int
    rows: int  # of each rank, in a step
    delay: float  # each way, in milliseconds

    def __str__(self) -> str:
        return f"{self.shape}, {self.ranks} x {self.rows} rows, {self.delay:g} ms"

    def settings(self, steps: int) -> list[str]:
        batch = self.ranks * self.rows
        return [
            f"data.train={synthetic_log(rows=ROWS)}",
            *SHAPES[self.shape],
            "job.threads=1",
            f"train.batch_size={batch}",
            f"train.max_steps={min(steps, ROWS // batch // 2)}",
        ]


@cache
def release() -> Path:
    """The first release, with this build's optimisation, which `make releases` leaves out."""
    commit = Path("tests/release/releases.txt").read_text().split()[0]
    source = Path("build/releases", commit, "source")
    make = "env", "-u", "MAKEFLAGS", "make", f"-j{os.cpu_count()}"
    run(*make, source / "Makefile")
    targets = "optimized/pipeline", "optimized/pipeline-mpi.so"
    run(*make, "-C", source, "BUILD=optimized", "NVCC=", "WARNINGS=", *targets)
    return source / targets[0]


def last_step_time() -> float:
    return float(1e3 * summary()["seconds"] / summary()["steps"])


def step_time(
    case: Case, *settings: str, program: Path = PIPELINE, mpi: tuple[str, ...] = ()
) -> float:
    """In milliseconds, over about a second and a half of steps."""
    expected = 5 * case.delay + case.ranks * work(case.shape, case.rows) / 2
    arguments = job(*case.settings(round(1500 / expected) + 10), *settings)[1:]
    shutil.rmtree(OUTPUT, ignore_errors=True)
    with delayed_hosts(BUILD / "bench/delay", case.ranks, case.delay) as hosts:
        run(*mpirun_across(hosts, WORK), *mpi, program.resolve(), *arguments)
    return last_step_time()


def train_alone(*settings: str) -> Run:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    return run("taskset", "-c", min(os.sched_getaffinity(0)), *job(*settings))


@cache
def work(shape: str, rows: int) -> float:
    """The milliseconds that one process on one core takes for a step of these rows."""
    steps = (40_000 if SHAPES[shape] else 200_000) // rows
    train_alone(*Case(shape, 1, rows, 0).settings(steps))
    return last_step_time()


def compare_with_release() -> None:
    sides: dict[str, Callable[[Case], float]] = {
        "ours": step_time,
        "release": partial(step_time, program=release()),
        "tuned release": partial(step_time, program=release(), mpi=TUNED),
    }
    for case in (
        Case("128,64", 4, 64, 1),
        Case("128,64", 4, 1024, 1),
        Case("400,400,400", 4, 512, 1),
    ):
        ours, *others = alternate(*(partial(side, case) for side in sides.values()))
        shares = (
            f"{ours / theirs:.0%} of the {name}'s {theirs:.2f}"
            for name, theirs in zip(list(sides)[1:], others, strict=True)
        )
        report(str(case), f"{ours:.2f} ms a step: {', '.join(shares)}")
    for rows in 64, 1024:
        near, far = Case("128,64", 4, rows, 2), Case("128,64", 4, rows, 8)
        counts = (
            f"{name} {(side(far) - side(near)) / (far.delay - near.delay):.1f}"
            for name, side in sides.items()
        )
        report(f"hops in a step, 4 x {rows} rows", ", ".join(counts))


def hops(ranks: int) -> int:
    """One for the rows, and then those of the last all-reduce, beside which all else travels. If
    the ranks are no power of two, the surplus ones take a hop before it and one after."""
    rounds = int(math.log2(ranks))
    halves = 1 if ranks <= MOST_RANKS_FOR_DOUBLING else 2
    return 1 + halves * rounds + (2 if ranks > 2**rounds else 0)


@dataclass(frozen=True)
class Step:
    """What the model knows of a step."""

    case: Case
    work: float
    megabytes: float  # that each rank sends
    ranks_per_core: float

    def terms(self) -> list[float]:
        on_cpu = self.work, self.megabytes, self.case.ranks - 1
        latency = hops(self.case.ranks) * self.case.delay
        return [*(self.ranks_per_core * term for term in on_cpu), latency]

    def predict(self, weights: list[float]) -> float:
        return sum(weight * term for weight, term in zip(weights, self.terms(), strict=True))


def measure(case: Case, rounds: int = 1) -> tuple[Step, float]:
    """Each rank reads its own part of the log, as it would in a large job."""
    splits = "data.shard=splits", "data.split_size=1M"
    time = statistics.median(step_time(case, *splits) for _ in range(rounds))
    megabytes = summary()["dist"]["bytes_sent_per_step"] / 1e6
    ranks_per_core = max(case.ranks / len(os.sched_getaffinity(0)), 1)
    return Step(case, work(case.shape, case.rows), megabytes, ranks_per_core), time


def fit(runs: list[tuple[Step, float]]) -> list[float]:
    """Least squares of the relative errors, with no negative weight."""
    from scipy.optimize import nnls

    terms = [[term / time for term in step.terms()] for step, time in runs]
    return [float(weight) for weight in nnls(terms, [1.0] * len(runs))[0]]


def cost_of_a_large_table() -> float:
    """The milliseconds that a table far larger than the cache adds to a step of 1,024 rows."""
    results = []
    for most in 1000, 0:
        log = synthetic_log(rows=LARGE_TABLE_ROWS, ids=most)
        done = train_alone(f"data.train={log}", "job.threads=1", "train.batch_size=1024")
        results.append((last_step_time(), summary()["ids"], done.peak_bytes))
    time, ids, memory = (large - small for small, large in zip(*results, strict=True))
    share = MANY_IDS / MANY_RANKS * memory / ids
    report(f"{ids:,} more ids", f"{time:.2f} ms a step; a rank's share is {share / 1e9:.1f} GB")
    return max(float(time), 0)


def project(runs: list[tuple[Step, float]], weights: list[float], table: float) -> None:
    """Each rank has a core and a link of its own. What a rank sends grows as (N - 1) / N."""
    for shape in SHAPES:
        of_four = next(s for s, _ in runs if s.case == Case(shape, 4, 1024, 1))
        megabytes = of_four.megabytes * (1 - 1 / MANY_RANKS) / (1 - 1 / 4)
        on_the_wire = 1e9 * megabytes / LINK_BYTES_PER_SECOND
        for delay in 0.05, 1:
            case = replace(of_four.case, ranks=MANY_RANKS, delay=delay)
            time = Step(case, of_four.work + table, megabytes, 1).predict(weights) + on_the_wire
            rate = 1e3 * MANY_RANKS * case.rows / time
            gain = MANY_RANKS * of_four.work / time
            figures = f"{time:.1f} ms a step, {rate / 1e6:.2f}M rows/s, {gain:.0f}x one process"
            report(f"{case} ", f"{figures}, {megabytes:.2f} MB sent")


def cost_model() -> None:
    table = cost_of_a_large_table()  # before SciPy's import, which a child's peak memory counts
    runs = [
        measure(Case(shape, ranks, rows, delay))
        for shape, rows in (("128,64", 64), ("128,64", 1024), ("400,400,400", 1024))
        for ranks in (2, 4)
        for delay in (0, 1, 4)
    ]
    weights = fit(runs)
    formula = "({:.2f} work + {:.2f} MB + {:.3f} peers) x ranks per core + {:.2f} hops x delay"
    report("milliseconds a step", formula.format(*weights))
    errors = [abs(step.predict(weights) / time - 1) for step, time in runs]
    report(f"error in {len(runs)} fitted runs", f"{statistics.mean(errors):.0%} on average")
    for case in Case("400,400,400", 3, 256, 2), Case("128,64", 8, 256, 2):
        step, time = measure(case, options.rounds)
        report(f"not fitted: {case}", f" {time:.2f} ms, predicted {step.predict(weights):.2f}")
    project(runs, weights, table)


def network() -> None:
    compare_with_release()
    cost_model()

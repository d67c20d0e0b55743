"""How soon the guard trips, what a fault costs the model, and what a quiet guard costs the job."""

import gzip
import random
from collections.abc import Callable
from functools import partial

from tools.bench.harness import DATA, WORK, alternate, reference_log, report, summary, train

TRIALS = 10
FIRST_CATEGORY, CATEGORIES = 14, 18  # Criteo's C1 to C18, which are seldom missing

Fault = Callable[[list[str], int], list[list[str]]]
FAULTS: dict[str, Fault] = {
    "a click outage": lambda cells, _: [["0", *cells[1:]]],
    "doubled clicks": lambda cells, _: [cells] * (1 + int(cells[0])),
    "a field gone empty": lambda cells, at: [[*cells[:at], "", *cells[at + 1 :]]],
    "a field with changed ids": lambda cells, at: [
        [*cells[:at], "x" + cells[at], *cells[at + 1 :]]
    ],
}


def auc_after(rows: list[list[str]], *settings: str) -> float:
    log = WORK / "guarded.tsv"
    log.write_text("".join("\t".join(cells) + "\n" for cells in rows))
    train(f"data.train={log}", f"data.test={DATA}/ctr/criteo_test.tsv.gz", *settings)
    return float(summary()["test"]["auc"])


def faults() -> None:
    """Each fault starts at a random record and field of Criteo's sample, and lasts to its end."""
    text = gzip.decompress((DATA / "ctr/criteo_train.tsv.gz").read_bytes()).decode()
    rows, chance = [line.split("\t") for line in text.splitlines()], random.Random(0)
    starts = [chance.randrange(30_000, 55_000) for _ in range(TRIALS)]
    sound = {start: auc_after(rows[:start]) for start in starts}
    for name, fault in FAULTS.items():
        delays, guarded, unguarded = [], [], []
        for start in starts:
            at = FIRST_CATEGORY + chance.randrange(CATEGORIES)
            faulty = rows[:start] + [each for cells in rows[start:] for each in fault(cells, at)]
            unguarded.append(sound[start] - auc_after(faulty))
            guarded.append(sound[start] - auc_after(faulty, "guard.enabled=true"))
            delays.append(summary()["guard"]["events"][0]["record"] - start)
        lost = f"AUC lost at most {max(guarded):.4f}, and {max(unguarded):.4f} without the guard"
        report(name, f"trips after {min(delays):,} to {max(delays):,} records; {lost}")


def cost() -> None:
    """In CPU time, of the whole process."""
    for what, settings in (
        ("wide_deep", [f"data.train={reference_log()}"]),
        ("linear", [f"data.train={reference_log()}", "model.type=linear"]),
        ("a large table", ["data.train=synth:4000000", "model.embedding_dim=16"]),
    ):
        peaks: dict[bool, int] = {}

        def cpu_seconds(
            is_on: bool, settings: list[str] = settings, peaks: dict[bool, int] = peaks
        ) -> float:
            run = train(*settings, f"guard.enabled={is_on}".lower())
            peaks[is_on] = run.peak_bytes
            return run.cpu_seconds

        off, on = alternate(partial(cpu_seconds, False), partial(cpu_seconds, True))
        assert summary()["guard"]["trips"] == 0
        memory = f"{(peaks[True] - peaks[False]) >> 20:+} MB on {peaks[False] >> 20} MB"
        report(f"{what}, {summary()['ids']:,} ids", f"{on / off - 1:+.1%} CPU time, {memory}")


def guard() -> None:
    cost()
    faults()

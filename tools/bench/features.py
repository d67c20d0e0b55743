"""What `[features]` add to a model's quality, and what they cost."""

import gzip
from functools import partial

from tools.bench.harness import (
    DATA,
    OUTPUT,
    PIPELINE,
    WORK,
    alternate,
    reference_log,
    report,
    rows_per_second,
    run,
    summary,
)

RATINGS = "[fields]\nuserId = category\nmovieId = category\nrating = label >= 4\ntimestamp = time\n"
COUNTS_AND_RATES = [
    f"features.{function}_{key}={function}({key})"
    for function in ("count", "rate")
    for key in ("userId", "movieId")
]

# Criteo's C3 and C4 have millions of values, and C7, C11 and C15 thousands.
TEN_FEATURES = [
    f"features.{function}{index}={function}({key})"
    for function in ("count", "rate")
    for index, key in enumerate(("C3", "C4", "C7", "C11", "C2*C15"))
]


def lift() -> None:
    """MovieLens in time order, with the last fifth as the test set."""
    ratings = gzip.decompress((DATA / "sequence/ml_small_ratings.csv.gz").read_bytes())
    header, *rows = ratings.decode().split()
    rows.sort(key=lambda row: int(row.rpartition(",")[2]))
    cut = len(rows) * 4 // 5
    train, test, config = (WORK / f"ratings.{name}" for name in ("train", "test", "conf"))
    train.write_text("\n".join([header, *rows[:cut]]))
    test.write_text("\n".join([header, *rows[cut:]]))
    config.write_text(RATINGS)
    job = [f"data.train={train}", f"data.test={test}", f"job.output={OUTPUT}", "--fresh"]
    for what, settings in (
        ("MovieLens, ids alone", []),
        ("with counts and rates, frozen", COUNTS_AND_RATES),
        ("with counts and rates, advancing", [*COUNTS_AND_RATES, "eval.advance_features=true"]),
    ):
        run(PIPELINE, "-c", config, *job, *settings)
        report(what, f"test AUC {summary()['test']['auc']:.4f}")


def cost() -> None:
    for model in ("wide_deep", "linear"):
        settings = f"data.train={reference_log()}", f"model.type={model}"
        without, with_ten = alternate(
            partial(rows_per_second, *settings), partial(rows_per_second, *settings, *TEN_FEATURES)
        )
        share = f"{with_ten / without:.0%} of {without:,.0f}"
        report(f"{model} with ten features", f"{with_ten:,.0f} rows/s, {share}")


def features() -> None:
    lift()
    cost()

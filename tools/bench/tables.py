"""Test AUC on small tables: `init` unedited and `tune`, against LightGBM on the same splits."""

import argparse
import itertools
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from tools.bench.harness import DATA, PIPELINE, WORK, run

PARTS = "train", "dev", "test"


@dataclass
class Table:
    parts: list[Any]  # a frame of texts for each of PARTS
    label: str
    is_positive: Callable[[Any], Any]

    # What LightGBM is told, and `init` has to guess. All other columns are categories.
    numbers: list[str]
    unused: list[str]

    # We get train and dev as the one file that they came from, so `tune` holds out its own rows.
    is_one_file: bool = False


def read(name: str, **options: Any) -> Any:
    return pd.read_csv(DATA / name, dtype=str, keep_default_na=False, **options)


def split(frame: Any, time: str | None = None) -> list[Any]:
    """70%, 10% and 20%, in order of time or else of the file."""
    if time:
        frame = frame.sort_values(time, key=pd.to_numeric, kind="stable")
    dev, test = len(frame) * 7 // 10, len(frame) * 8 // 10
    return [frame[:dev], frame[dev:test], frame[test:]]


def with_test(train: Any, test: Any) -> list[Any]:
    """The last eighth of the training file is dev."""
    dev = len(train) * 7 // 8
    return [train[:dev], train[dev:], test]


def is_one(labels: Any) -> Any:
    return labels == "1"


def adult() -> Table:
    files = (read(f"ctr/adult_{part}.csv.gz", skipinitialspace=True) for part in ("train", "test"))
    numbers = ["age", "fnlwgt", "education-num", "capital-gain", "capital-loss", "hours-per-week"]
    return Table(with_test(*files), "salary-class", lambda labels: labels == ">50K", numbers, [])


def avazu() -> Table:
    return Table(split(read("ctr/avazu_raw.csv.gz")), "click", is_one, [], ["id"])


def kuairand() -> Table:
    columns = ["user_id", "video_id", "hourmin", "time_ms", "duration_ms", "is_click"]
    frame = read("ctr/kuairand_27k_subset.tsv.gz", sep="\t")[columns]
    numbers = ["hourmin", "duration_ms"]
    return Table(split(frame, "time_ms"), "is_click", is_one, numbers, ["time_ms"])


def movielens() -> Table:
    parts = split(read("sequence/ml_small_ratings.csv.gz"), "timestamp")
    return Table(parts, "rating", lambda labels: labels.astype(float) >= 4, [], ["timestamp"])


def criteo() -> Table:
    numbers = [f"I{i}" for i in range(1, 14)]
    names = ["click", *numbers, *(f"C{i}" for i in range(1, 27))]
    files = (read(f"ctr/criteo_{part}.tsv.gz", sep="\t", names=names) for part in ("train", "test"))
    return Table(with_test(*files), "click", is_one, numbers, [], is_one_file=True)


def frappe() -> Table:
    names = ["label", *(f"C{i}" for i in range(1, 11))]
    files = (
        read(f"ctr/frappe_{part}.libsvm.gz", sep=" ", names=names) for part in ("train", "test")
    )
    parts = with_test(*(frame.replace(":1$", "", regex=True) for frame in files))
    return Table(parts, "label", is_one, [], [])


TABLES = {table.__name__: table for table in (adult, avazu, kuairand, movielens, criteo, frappe)}


def lightgbm_aucs(table: Table) -> list[float]:
    """With its defaults; and the best on dev of eight settings, each stopped early."""

    def encode(part: Any) -> tuple[Any, Any]:
        columns = part.drop(columns=[table.label, *table.unused])
        for name in columns:
            if name in table.numbers:
                columns[name] = pd.to_numeric(columns[name], errors="coerce")
            else:
                known = table.parts[0][name].unique()
                columns[name] = pd.Categorical(
                    columns[name].where(columns[name].isin(known)), known
                )
        return columns, table.is_positive(part[table.label])

    train, dev, test = map(encode, table.parts)
    default = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(*train)
    eight = [
        lightgbm.LGBMClassifier(
            n_estimators=600,
            learning_rate=0.05,
            num_leaves=leaves,
            cat_smooth=smoothing,
            min_data_per_group=fewest,
            colsample_bytree=0.6,
            verbose=-1,
            n_jobs=1,
        ).fit(*train, eval_set=[dev], callbacks=[lightgbm.early_stopping(30, verbose=False)])
        for leaves, smoothing, fewest in itertools.product((7, 31), (10, 50), (10, 100))
    ]
    best = min(eight, key=lambda model: log_loss(dev[1], model.predict_proba(dev[0])[:, 1]))
    return [roc_auc_score(test[1], model.predict_proba(test[0])[:, 1]) for model in (default, best)]


def test_auc(config: Path) -> float:
    output, test = config.with_suffix(".out"), config.with_name("test.csv")
    shutil.rmtree(output, ignore_errors=True)
    run(PIPELINE, "-c", config, f"job.output={output}", f"data.test={test}")
    return float(json.loads((output / "summary.json").read_text())["test"]["auc"])


def our_aucs(table: Table, folder: Path, budget: str) -> tuple[list[float], float]:
    """`init` sees only train, and `tune` also dev. Returns the CPU seconds of `tune` too."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in zip(PARTS, table.parts, strict=True):
        part.to_csv(folder / f"{name}.csv", index=False)
    dev = [f"data.dev={folder}/dev.csv"]
    if table.is_one_file:
        pd.concat(table.parts[:2]).to_csv(folder / "train.csv", index=False)
        dev = []
    guessed, tuned = folder / "init.conf", folder / "tuned.conf"
    guessed.write_text(run(PIPELINE, "init", folder / "train.csv").stdout)
    search = run(PIPELINE, "tune", "-c", guessed, "--budget", budget, *dev)
    tuned.write_text(search.stdout)
    return [test_auc(guessed), test_auc(tuned)], search.cpu_seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.tables", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(TABLES)}")
    parser.add_argument("--budget", default="1m", help="for each run of `tune`")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(TABLES):
        parser.error(f"there is no table {unknown.pop()}")

    print("| table | `init` | LightGBM's defaults | `tune` | LightGBM's best of eight |", end=" ")
    print("CPU seconds of `tune` | load |\n|---|---|---|---|---|---|---|")
    for name in arguments.names or TABLES:
        table = TABLES[name]()
        (guessed, tuned), seconds = our_aucs(table, WORK / "tables" / name, arguments.budget)
        load = os.getloadavg()[0]
        default, best = lightgbm_aucs(table)
        aucs = " | ".join(f"{auc:.4f}" for auc in (guessed, default, tuned, best))
        print(f"| {name} | {aucs} | {seconds:.0f} | {load:.1f} |", flush=True)


if __name__ == "__main__":
    main()

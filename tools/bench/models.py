"""The quality of the click networks and of the encoding of numbers, on real data."""

import csv
import gzip
import json
import random
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tools.bench.harness import DATA, OUTPUT, PIPELINE, WORK, report, run, summary

SEEDS = 1, 2, 3
HISTORY = 50
Rows = list[list[Any]]


def read(name: str, separator: str = ",") -> Rows:
    with gzip.open(DATA / name, "rt") as lines:
        return [row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if row]


def write_job(name: str, fields: dict[str, str], **parts: Iterable[list[Any]]) -> Path:
    """Writes each part of the data as a table, and a config for them."""
    lines = ["[job]", f"output = {OUTPUT}", "device = cpu", "[data]"]
    for part, rows in parts.items():
        path = WORK / f"{name}.{part}.csv"
        with path.open("w") as file:
            csv.writer(file).writerows([list(fields), *rows])
        lines.append(f"{part} = {path}")
    lines += ["[fields]", *(f"{field} = {role}" for field, role in fields.items())]
    config = WORK / f"{name}.conf"
    config.write_text("\n".join(lines))
    return config


def measure(what: str, config: Path, *settings: str, metric: str = "auc") -> None:
    scores = []
    for seed in SEEDS:
        shutil.rmtree(OUTPUT, ignore_errors=True)
        run(PIPELINE, "-c", config, f"job.seed={seed}", *settings)
        scores.append(summary()["test"][metric])
    each = " ".join(f"{score:.4f}" for score in scores)
    speed = summary()["examples_per_second"]
    report(what, f"{metric} {statistics.mean(scores):.4f} ({each}), {speed:,.0f} rows/s")


def amazon() -> Path:
    """Each purchase but a user's first, and a negative drawn uniformly. The last purchase is
    for testing, and the one before it for dev."""
    bought = defaultdict(list)
    for user, item in read("sequence/amazon_games.txt.gz", " "):
        bought[user].append(item)
    everything = sorted({item for items in bought.values() for item in items})
    chance = random.Random(1)
    parts: dict[str, Rows] = {"train": [], "dev": [], "test": []}
    for items in bought.values():
        for at in range(1, len(items)):
            seen = " ".join(items[max(at - HISTORY, 0) : at])
            while (other := chance.choice(everything)) in items:
                pass
            part = {1: "test", 2: "dev"}.get(len(items) - at, "train")
            parts[part] += [[1, items[at], seen], [0, other, seen]]
    chance.shuffle(parts["train"])
    return write_job("amazon", {"y": "label", "item": "category", "seen": "sequence item"}, **parts)


def movielens() -> Path:
    """Whether a rating is 4 or more, given the films that the user has liked before. Each user's
    last tenth is for testing, and the tenth before it for dev."""
    rated = defaultdict(list)
    for user, film, rating, _ in sorted(
        read("sequence/ml_small_ratings.csv.gz")[1:], key=lambda row: int(row[3])
    ):
        rated[user].append((film, float(rating) >= 4))
    parts: dict[str, Rows] = {"train": [], "dev": [], "test": []}
    for user, films in rated.items():
        liked: list[str] = []
        for at, (film, likes) in enumerate(films):
            part = {9: "test", 8: "dev"}.get(10 * at // len(films), "train")
            parts[part].append([int(likes), user, film, " ".join(liked[-HISTORY:])])
            liked += [film] * likes
    random.Random(1).shuffle(parts["train"])
    fields = {"y": "label", "user": "category", "item": "category", "seen": "sequence item"}
    return write_job("movielens", fields, **parts)


def sequences() -> None:
    usual = "model.embedding_dim=16", "train.epochs=10", "train.patience=1"
    for name, config in ("Amazon", amazon()), ("MovieLens", movielens()):
        measure(f"{name}, mean pooling", config, *usual, "model.mean_pooled=seen")
        measure(f"{name}, din", config, *usual, "model.type=din")


def split(name: str, fields: dict[str, str], train: Rows, test: Rows) -> Path:
    """The last tenth of `train` is for dev."""
    cut = len(train) * 9 // 10
    return write_job(name, fields, train=train[:cut], dev=train[cut:], test=test)


def adult() -> Path:
    (names, *train), (_, *test) = read("ctr/adult_train.csv.gz"), read("ctr/adult_test.csv.gz")
    fields = {
        n: "number" if c.isdigit() else "category" for n, c in zip(names, train[0], strict=True)
    }
    for row in train + test:
        row[-1] = int(row[-1].startswith(">"))
    return split("adult", fields | {names[-1]: "label"}, train, test)


def criteo_numbers() -> Path:
    train, test = (
        [r[:14] for r in read(f"ctr/criteo_{p}.tsv.gz", "\t")] for p in ("train", "test")
    )
    return split("criteo", {"y": "label"} | {f"I{i}": "number" for i in range(1, 14)}, train, test)


def kuairand_times() -> Path:
    """The `label` column, a like or a dislike, from the hour and three durations, split by time."""
    rows = sorted(read("ctr/kuairand_27k_subset.tsv.gz", "\t")[1:], key=lambda row: int(row[4]))
    rows = [[row[14], row[3], row[10], row[11], row[12]] for row in rows]
    fields = {"y": "label"} | dict.fromkeys(["hourmin", "played", "length", "commented"], "number")
    return split("kuairand", fields, rows[: len(rows) * 4 // 5], rows[len(rows) * 4 // 5 :])


TREES = """
import json, sys, lightgbm, pandas
from sklearn.metrics import roc_auc_score
train, dev, test = (pandas.read_csv(f"{sys.argv[1]}.{p}.csv") for p in ("train", "dev", "test"))
rows = pandas.concat([train, dev, test])
y = rows.pop("y" if "y" in rows else rows.columns[-1])
rows = rows.astype({name: "category" for name in rows.select_dtypes(exclude="number")})
trees = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(rows[: -len(test)], y[: -len(test)])
print(json.dumps(roc_auc_score(y[-len(test) :], trees.predict_proba(rows[-len(test) :])[:, 1])))
"""


def quantiles() -> None:
    usual = "train.epochs=30", "train.patience=3", "train.shuffle=true"
    for config in adult(), criteo_numbers(), kuairand_times():
        for rate in 0.07, 0.02:
            settings = *usual, f"train.wide_learning_rate={rate}"
            measure(f"{config.stem}, half-octaves at {rate}", config, *settings)
            measure(f"{config.stem}, quantiles at {rate}", config, *settings, "model.quantiles=16")
        auc = json.loads(run(sys.executable, "-c", TREES, config.with_suffix("")).stdout)
        report(f"{config.stem}, LightGBM's defaults", f"auc {auc:.4f}")

"""The task embed, beside sentence-transformers. Both start from all-MiniLM-L6-v2."""

import csv
import gzip
import json
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Any

from tools.bench import quality
from tools.bench.harness import WORK, alternate, compare, of_peak, report, run
from tools.bench.texts import TEXT, WARMING_STEPS, has_data

STSB = {part: TEXT / f"stsb/stsb_en_{part}.csv.gz" for part in ("train", "test")}
SEEDS = 1, 2, 3


def train(data: Path, *settings: str) -> Any:
    usual = f"model.init={quality.MINILM}", "job.device=cpu", "data.dev=", "train.epochs=1"
    return quality.train("embed", "embed", *usual, f"data.train={data}", *settings)


def train_peer(data: Path, *flags: str) -> Any:
    script = "-m", "tools.bench.embed_peer", quality.MINILM.removeprefix("hf:"), data
    return json.loads(run(sys.executable, *script, *flags).stdout)


def questions_and_paragraphs() -> Path:
    """The first question of each paragraph of SQuAD's dev set."""
    squad = json.loads(gzip.decompress(quality.SQUAD_DEV.read_bytes()))
    paragraphs = [each for article in squad["data"] for each in article["paragraphs"]]
    with (path := WORK / "questions.csv").open("w", newline="") as file:
        csv.writer(file).writerows((p["qas"][0]["question"], p["context"]) for p in paragraphs)
    return path


def our_speed(data: Path, batch: int, steps: int) -> float:
    settings = f"train.batch_size={batch}", f"train.max_steps={steps}"
    train(data, *settings, f"train.log_every={WARMING_STEPS}")
    events = map(json.loads, (WORK / "embed/metrics.jsonl").read_text().splitlines())
    return float(statistics.harmonic_mean([each["tokens_per_second"] for each in events][1:]))


def peer_speed(data: Path, batch: int, steps: int) -> float:
    flags = "--grouped", f"--batch={batch}", f"--steps={steps}"
    return float(train_peer(data, *flags)["tokens_per_second"])


def speed() -> None:
    """Neither side's start or first steps are timed. We read raw text while we train."""
    if not has_data():
        return
    jobs = {
        "STS-B, CoSENT": (STSB["train"], 32, 30),
        "SQuAD's questions, in-batch": (questions_and_paragraphs(), 16, 15),
    }
    for name, job in jobs.items():
        ours, theirs = alternate(partial(our_speed, *job), partial(peer_speed, *job))
        done = json.loads((WORK / "embed/summary.json").read_text())
        share = of_peak(ours * done["cpu"]["operations"] / done["tokens"])
        compare(name, ours, "sentence-transformers, grouped", theirs, "tokens/s", share)


def stsb(steps: int = 0, seeds: tuple[int, ...] = SEEDS) -> None:
    """One epoch of CoSENT in shuffled batches of 32, and then Spearman's correlation on test."""
    if not has_data():
        return
    report("the start", f" {100 * quality.ours(quality.MINILM, STSB['test'])['spearman']:.2f}")
    found: dict[str, list[float]] = {"ours": [], "sentence-transformers": []}
    for seed in seeds:
        settings = f"data.test={STSB['test']}", f"job.seed={seed}", f"train.max_steps={steps or ''}"
        done = train(STSB["train"], "train.batch_size=32", *settings)
        found["ours"].append(100 * done["test"]["spearman"])
        flags = [f"--test={STSB['test']}", f"--seed={seed}", *[f"--steps={steps}"] * bool(steps)]
        found["sentence-transformers"].append(100 * train_peer(STSB["train"], *flags)["spearman"])
    for name, scores in found.items():
        each = ", ".join(f"{score:.2f}" for score in scores)
        report(name, f" {statistics.mean(scores):.2f}, the mean of {each}")

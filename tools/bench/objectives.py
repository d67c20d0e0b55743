"""Multi-label, regression and LoRA, beside transformers and PEFT. They need the data in DATA."""

import csv
import gzip
import json
import os
import statistics
import sys
from pathlib import Path

from tools.bench.harness import PIPELINE, WORK, compare, report, run
from tools.bench.quality import MINILM, job, ours, train
from tools.bench.texts import TEXT, TextJob, compare_jobs, encoder, has_data, measure

STSB = {part: TEXT / f"stsb/stsb_en_{part}.csv.gz" for part in ("train", "dev")}
GROUPED = {"transformers, grouped": ["--grouped"]}
LORA_RANK = 8


def tagged_reviews() -> Path:
    """SST-2's sentences, labelled with their sentiment and with which of some words they have."""
    words = ["the", "and", "of", "film", "movie", "not", "but"]
    lines = gzip.decompress((TEXT / "sst2/train.tsv.gz").read_bytes()).decode().splitlines()[1:]
    path = WORK / "tagged_reviews.jsonl"
    with path.open("w") as file:
        for text, label in (line.split("\t") for line in lines):
            labels = [word for word in words if word in text.split()] + ["good"] * (label == "1")
            print(json.dumps({"text": text, "labels": labels}), file=file)
    return path


def regression_job(name: str, *settings: str) -> TextJob:
    return TextJob(name, "classify", [f"data.train={STSB['train']}", *encoder(384), *settings], 18)


def speed() -> None:
    if has_data():
        settings = [f"data.train={tagged_reviews()}", *encoder(384)]
        multi_label = TextJob("Multi-label SST-2, width 384", "classify", settings, 36)
        compare_jobs([multi_label, regression_job("STS-B, width 384")], GROUPED)


def lora() -> None:
    if not has_data():
        return
    adapted = regression_job("STS-B with LoRA, width 384", f"model.lora_rank={LORA_RANK}")
    mine, peer = measure(adapted, [["--grouped", f"--lora={LORA_RANK}"]])
    compare(
        adapted.name, mine.tokens_per_second, "PEFT, grouped", peer.tokens_per_second, "tokens/s"
    )
    (full,) = measure(regression_job("full"), [])
    for name, other in ("PEFT", peer), ("our full finetune", full):
        compare("its peak memory", mine.peak_bytes / 1e6, name, other.peak_bytes / 1e6, "MB")


def their_spearman(model: Path, tokenizer: Path) -> float:
    import torch
    import transformers
    from scipy.stats import spearmanr

    with gzip.open(STSB["dev"], "rt", newline="") as file:
        rows = sorted(csv.reader(file), key=lambda row: len(row[0] + row[1]))
    encode = transformers.AutoTokenizer.from_pretrained(tokenizer)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(model).eval()
    scores = []
    with torch.no_grad():
        for start in range(0, len(rows), 64):
            pairs = [row[:2] for row in rows[start : start + 64]]
            inputs = encode(pairs, padding=True, truncation=True, return_tensors="pt")
            scores += network(**inputs).logits[:, 0].tolist()
    return float(spearmanr(scores, [float(row[2]) for row in rows])[0])


def stsb() -> None:
    """MiniLM as a cross-encoder. Under each seed both sides start from the same weights, the new
    head's included, and only the peer, which pads, groups by length. STSB_STEPS cuts the epoch
    short, and STSB_SEEDS sets how many seeds."""
    steps, rate = int(os.environ.get("STSB_STEPS", 180)), 1e-4
    start, windows, tuned = WORK / "start/model", WORK / "listed.jsonl", WORK / "tuned_peer"
    results = []
    for seed in range(1, 1 + int(os.environ.get("STSB_SEEDS", 3))):
        usual = [f"model.init={MINILM}", f"data.train={STSB['train']}", "data.dev="]
        usual += [f"job.seed={seed}", "train.epochs=1"]
        train("classify", "start", *usual, "train.max_steps=1", "train.learning_rate=0")
        train(
            "classify", "tuned", *usual, f"train.max_steps={steps}", f"train.learning_rate={rate}"
        )
        listing = "inspect", *job("classify", "listed", *usual), "-n", 10_000
        windows.write_text(run(PIPELINE, *listing).stdout)
        options = "--grouped", f"--rate={rate}", f"--steps={steps}", f"--seed={seed}"
        run(sys.executable, "tools/bench/text_peer.py", windows, start, *options, f"--save={tuned}")
        mine = ours(WORK / "tuned/model", STSB["dev"])["spearman"]
        results.append((mine, their_spearman(tuned, start)))
        report(f"seed {seed}", "Spearman {:.4f}, transformers {:.4f}".format(*results[-1]))
    means = [statistics.mean(side) for side in zip(*results, strict=True)]
    report("mean", "Spearman {:.4f}, transformers {:.4f}".format(*means))

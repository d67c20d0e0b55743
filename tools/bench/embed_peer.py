"""Trains a model with sentence-transformers' modules and losses, on a CSV file of pairs that may
have scores. Its batches are tokenized and padded before the clock starts. It prints the real
tokens a second, and the Spearman correlation on any test file."""

import argparse
import csv
import gzip
import json
import random
import time
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import evaluation, losses

from tools.bench.text_peer import WARMING_STEPS, updater

Row = list[str]


def read_rows(path: Path) -> list[Row]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as lines:
        return list(csv.reader(lines))


def cut_batches(model: Any, rows: list[Row], size: int, grouped: bool) -> list[list[Row]]:
    """Each column is padded by itself, so grouping sorts by the first column within bands of the
    second, which pads less than sorting by their sum."""
    random.shuffle(rows)
    if grouped:
        texts = list({text for row in rows for text in row[:2]})
        ids = model.tokenizer(texts, truncation=True)["input_ids"]
        length = dict(zip(texts, map(len, ids), strict=True))
        rows.sort(key=lambda row: length[row[1]])
        band = size * round((len(rows) / size) ** 0.5)
        for start in range(0, len(rows), band):
            rows[start : start + band] = sorted(
                rows[start : start + band], key=lambda row: length[row[0]]
            )
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]
    random.shuffle(batches)
    return batches


def spearman(model: Any, rows: list[Row]) -> float:
    first, second, scores = zip(*rows, strict=True)
    judge = evaluation.EmbeddingSimilarityEvaluator(
        list(first), list(second), list(map(float, scores)), write_csv=False
    )
    return float(judge(model)["spearman_cosine"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("train", type=Path)
    parser.add_argument("--test", type=Path)
    parser.add_argument("--grouped", action="store_true", help="batches of similar length")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, help="one epoch, if it is not given")
    parser.add_argument("--rate", type=float, default=5e-5, help="as in text_peer.py")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    random.seed(options.seed)
    torch.manual_seed(options.seed)
    model, rows = SentenceTransformer(options.model, device="cpu"), read_rows(options.train)
    has_scores = len(rows[0]) == 3
    loss_of = (losses.CoSENTLoss if has_scores else losses.MultipleNegativesRankingLoss)(model)
    batches = [
        (
            [model.preprocess([row[column] for row in batch]) for column in (0, 1)],
            torch.tensor([float(row[2]) for row in batch if has_scores]),
        )
        for batch in cut_batches(model, rows, options.batch, options.grouped)[: options.steps]
    ]
    sizes = [sum(int(each["attention_mask"].sum()) for each in inputs) for inputs, _ in batches]

    update = updater(model.train(), options.rate, len(batches), clips=True)
    for step, (inputs, scores) in enumerate(batches, 1):
        update(loss_of([dict(each) for each in inputs], scores))
        if step == WARMING_STEPS:
            start = time.perf_counter()
    result = {"tokens_per_second": sum(sizes[WARMING_STEPS:]) / (time.perf_counter() - start)}
    if options.test:
        result["spearman"] = spearman(model, read_rows(options.test))
    print(json.dumps(result))


if __name__ == "__main__":
    main()

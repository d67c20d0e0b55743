"""The task tag on WNUT-17, beside transformers."""

import statistics
import sys

from tools.bench import quality
from tools.bench.harness import PIPELINE, WORK, report, run
from tools.bench.texts import TEXT, TextJob, compare_jobs, encoder, has_data

TRAIN, TEST = (TEXT / f"wnut17/wnut17_{part}.conll.gz" for part in ("train", "test"))
WNUT_MINILM = TextJob("WNUT-17, width 384", "tag", [f"data.train={TRAIN}", *encoder(384)], 24)
EPOCHS, RATE, SEEDS = 3, 2e-4, (1, 2, 3)


def speed() -> None:
    compare_jobs([WNUT_MINILM], {"transformers, grouped": ["--grouped"]})


def finetune_both(seed: int, steps: int) -> tuple[float, float]:
    """Both sides start from the same weights, the new head's included. Only the peer, which pads,
    groups by length. Ours is scored by `eval`, and the peer by transformers and seqeval."""
    settings = [f"model.init={quality.MINILM}", f"data.train={TRAIN}", "data.dev="]
    settings += [f"job.seed={seed}", f"train.epochs={EPOCHS}"]
    quality.train("tag", "start", *settings, "train.max_steps=1", "train.learning_rate=0")
    tuning = f"train.learning_rate={RATE}", f"train.max_steps={steps or ''}"
    quality.train("tag", "tuned", *settings, *tuning)

    start, windows, tuned = WORK / "start/model", WORK / "listed.jsonl", WORK / "tuned_peer"
    listing = "inspect", *quality.job("tag", "listed", *settings), "-n", 100_000
    windows.write_text(run(PIPELINE, *listing).stdout)
    options = ["--grouped", f"--rate={RATE}", f"--epochs={EPOCHS}", f"--seed={seed}"]
    options += [f"--save={tuned}", *[f"--steps={steps}"] * bool(steps)]
    run(sys.executable, "tools/bench/text_peer.py", windows, start, *options)
    theirs = quality.theirs(tuned, TEST, f"--tokenizer={start}")
    return quality.ours(WORK / "tuned/model", TEST)["f1"], theirs["f1"]


def wnut(steps: int = 0, seeds: tuple[int, ...] = SEEDS) -> None:
    """Entity F1 on the test set, after the last step."""
    if not has_data():
        return
    results = [finetune_both(seed, steps) for seed in seeds]
    for name, scores in zip(("ours", "transformers"), zip(*results, strict=True), strict=True):
        each = ", ".join(f"{score:.2f}" for score in scores)
        report(name, f" F1 {statistics.mean(scores):.2f}, the mean of {each}")

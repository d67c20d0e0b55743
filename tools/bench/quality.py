"""Real finetunes and evaluations, which take up to an hour each. They download their models."""

import gzip
import json
import random
import shutil
import sys
import tarfile
from pathlib import Path
from typing import Any

from tools.bench.harness import PIPELINE, WORK, report, run
from tools.bench.texts import TEXT

MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"
SQUAD_DEV = TEXT / "squad/dev-v1.1.json.gz"


def job(config: str, name: str, *settings: str) -> list[object]:
    shutil.rmtree(WORK / name, ignore_errors=True)
    return ["-c", f"conf/{config}.conf", f"job.output={WORK / name}", *settings]


def train(config: str, name: str, *settings: str) -> Any:
    run(PIPELINE, *job(config, name, *settings))
    return json.loads((WORK / name / "summary.json").read_text())


def losses(name: str) -> list[float]:
    events = map(json.loads, (WORK / name / "metrics.jsonl").read_text().splitlines())
    return [event["recent"]["loss"] for event in events if "recent" in event]


def ours(*arguments: object) -> Any:
    return json.loads(run(PIPELINE, "eval", *arguments).stdout)


def theirs(*arguments: object) -> Any:
    return json.loads(run(sys.executable, "tools/bench/judge_peer.py", *arguments).stdout)


def finetune(data: str, model: str, *settings: str) -> None:
    files = [f"data.{part}={TEXT}/{data}/{part}.tsv.gz" for part in ("train", "dev")]
    done = train("classify", data, f"model.init={model}", *files, *settings)
    report(f"{model}, {done['examples']:,} examples", f" {done['dev']}")


def sst2() -> None:
    model, dev = "distilbert/distilbert-base-uncased", TEXT / "sst2/dev.tsv.gz"
    tuned = f"{model}-finetuned-sst-2-english"
    mine, peer = ours(f"hf:{tuned}", dev), theirs(tuned, dev)
    report(tuned, f" {mine['accuracy']:.6f}, transformers: {peer['accuracy']:.6f}")
    finetune("sst2", f"hf:{model}", "train.max_steps=1000")


def finetune_both(
    config: str, data: Path, dev: Path, epochs: int, rate: float, metric: str
) -> None:
    """Both sides start from the same weights, the new head's included, and group by length."""
    settings = [f"model.init={MINILM}", f"data.train={data}", "data.dev=", f"train.epochs={epochs}"]
    settings += ["train.group_by_length=true"]
    train(config, "start", *settings, "train.max_steps=1", "train.learning_rate=0")
    done = train(config, "tuned", *settings, f"train.learning_rate={rate}")
    report(f"ours, {done['examples']:,} examples", f" {ours(WORK / 'tuned/model', dev)}")

    start, windows, tuned = WORK / "start/model", WORK / "listed.jsonl", WORK / "tuned_peer"
    listing = "inspect", *job(config, "listed", *settings), "-n", done["examples"]
    windows.write_text(run(PIPELINE, *listing).stdout)
    options = "--grouped", f"--rate={rate}", f"--epochs={epochs}", f"--save={tuned}"
    run(sys.executable, "tools/bench/text_peer.py", windows, start, *options)
    report("transformers", f" {metric} {theirs(tuned, dev, f'--tokenizer={start}')[metric]:.4f}")


def mrpc() -> None:
    finetune_both(
        "classify", TEXT / "mrpc/train.tsv.gz", TEXT / "mrpc/dev.tsv.gz", 2, 1e-4, "accuracy"
    )


def chinese() -> None:
    model = "hf:google-bert/bert-base-multilingual-cased"
    settings = "train.max_steps=100", "train.batch_size=16", "data.max_seq_len=48"
    finetune("chnsenticorp", model, *settings, "train.freeze=*.embeddings.*")


def squad() -> None:
    model = "distilbert/distilbert-base-cased-distilled-squad"
    mine = ours(f"hf:{model}", SQUAD_DEV, f"answer.output={WORK}/answers")
    peer = theirs(model, SQUAD_DEV)
    answers = json.loads((WORK / "answers/predictions.json").read_text())
    same = sum(answers[name] == text for name, text in peer["answers"].items())
    report(model, f" {mine}, transformers: F1 {peer['f1']:.4f}")
    report("the same answer", f"{same:,} of {len(answers):,}")


def some_paragraphs(source: Path, count: int) -> Path:
    articles = json.loads(gzip.decompress(source.read_bytes()))["data"]
    chosen = random.Random(1).sample([p for each in articles for p in each["paragraphs"]], count)
    path = WORK / f"{count}.{source.name}"
    path.write_bytes(gzip.compress(json.dumps({"data": [{"paragraphs": chosen}]}).encode()))
    return path


def squad_finetune() -> None:
    data = some_paragraphs(TEXT / "squad/train-v1.1.rebuilt.json.gz", 700)
    finetune_both("mrc", data, some_paragraphs(SQUAD_DEV, 300), 1, 2e-4, "f1")


def long_documents() -> None:
    """ERNIE-Doc from MiniLM's weights. A batch's size does not depend on the documents' length."""
    settings = [f"model.init={MINILM}", "model.memory=128", "data.dev=", "train.batch_size=4"]
    settings += ["data.max_seq_len=256", "data.doc_stride=192", "data.max_query_length=32"]
    settings += ["train.learning_rate=2e-4", "train.log_every=160", "train.epochs=3"]
    for name, steps in {"hotpotqa-train-sample": 480, "triviaqa-sample": 30}.items():
        data = f"data.train={TEXT}/longdoc/{name}.derived.json.gz"
        done = run(
            PIPELINE, *job("mrc-ernie-doc", name, *settings, data, f"train.max_steps={steps}")
        )
        curve = " ".join(f"{loss:.2f}" for loss in losses(name))
        report(name, f"{done.peak_bytes / 1e6:,.0f} MB, loss {curve}")


def paddle_transformer() -> None:
    """dist_transformer.py's test at its full size. Paddle's wmt16 is Multi30k."""
    sides = [
        gzip.decompress(
            (TEXT / f"multi30k/tok/train.lc.norm.tok.{side}.gz").read_bytes()
        ).splitlines()
        for side in ("en", "de")
    ]
    pairs, archive, records = WORK / "pairs", WORK / "wmt16.tar.gz", WORK / "wmt16.recordio"
    pairs.write_bytes(b"".join(b"%s\t%s\n" % pair for pair in zip(*sides, strict=True)))
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(pairs, "wmt16/train")
    source = f"data.train={archive}::wmt16/train"
    run(PIPELINE, "convert", *job("paddle/wmt16", "converted", source), records)
    settings = f"data.train={records}", f"model.tokenizer={records}.tokenizer"
    train("paddle/wmt16", "local", *settings)
    train("paddle/wmt16", "servers", *settings, "--trainers=2", "dist.backend=ps", "dist.servers=2")
    for step in 1, 7:
        local, shared = (losses(name)[step - 1] for name in ("local", "servers"))
        report(
            f"loss at step {step}", f"{local:.7f}; 2 by 2 differ by {abs(shared / local - 1):.1e}"
        )

"""Small jobs of the text tasks."""

import json
import subprocess
from pathlib import Path

from program import BUILD, ROOT, run, summary, weights

CONFIGS = {
    "classify": ROOT / "conf/classify.conf",
    "mrc": ROOT / "conf/mrc.conf",
    "embed": ROOT / "conf/embed.conf",
    "ernie_doc": ROOT / "conf/mrc-ernie-doc.conf",
    "tag": ROOT / "conf/tag.conf",
    "translate": ROOT / "conf/wmt.conf",
    "wmt16": ROOT / "conf/paddle/wmt16.conf",
}
TINY = ["model.layers=2", "model.width=16", "model.heads=2", "model.feed_forward=24"]


def text_job(kind, *settings, output="out"):
    """The arguments of a tiny job. Later settings replace the usual ones."""
    given = {str(setting).split("=")[0] for setting in settings}
    usual = [f"job.output={output}", "job.device=cpu", "job.threads=2", "data.dev=", *TINY]
    usual += ["train.epochs=1", "train.batch_tokens=", "train.batch_size=6", "train.average=1"]
    usual += [f"data.train=synth:120{',before=40' * (kind == 'ernie_doc')}"]
    return ["-c", CONFIGS[kind], *(s for s in usual if s.split("=")[0] not in given), *settings]


def train_text(kind, *settings, output="out", **options):
    return run(*text_job(kind, *settings, output=output), **options)


def objects(text):
    return [json.loads(line) for line in text.split("\n") if line]


def windows(kind, *settings, count=100000):
    return objects(run("inspect", *text_job(kind, *settings), "-n", count).stdout)


def evaluate(*arguments):
    return json.loads(run("eval", *arguments).stdout)


def events(kind, output="out"):
    lines = objects(Path(output, "metrics.jsonl").read_text())
    return [line for line in lines if line["event"] == kind]


def lines_of(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def judge(rules, rows):
    """Scores texts with the program's metrics. Each row is a prediction and then its references."""
    done = subprocess.run(
        [BUILD / "judge", rules], input=lines_of(rows), capture_output=True, text=True, check=True
    )
    return [float(number) for number in done.stdout.split()]


def text_outcome(output="out"):
    """What two runs must share to count as identical."""
    report = summary(output)
    return [report[key] for key in ("steps", "examples", "tokens", "train")], weights(output)


def unlabelled_lines(kind, count=40):
    """Lines to score with a model of that kind, of many lengths and without ids."""
    words = ["the", "cat", "sees", "dull", "bright", "river", "red", "green", "house"]
    texts = [
        " ".join(words[(i * 5 + j * j) % len(words)] for j in range(1 + i * 7 % 45))
        for i in range(count)
    ]
    if kind in ("mrc", "ernie_doc"):
        return [lines_of([{"question": "like sun ?", "context": text}]) for text in texts]
    name = "source" if kind in ("translate", "wmt16") else "text"
    return [lines_of([{name: text}]) for text in texts]

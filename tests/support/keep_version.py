"""Writes a sample of each task's files, for test_versions.py. Run it when a format gets a new
version, from the project's root:  PYTHONPATH=. python3 tests/support/keep_version.py VERSION"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from program import ROOT, run, write

TEXT = "model.layers=1 model.width=8 model.heads=2 model.feed_forward=8 data.max_seq_len=16"
WINDOWS = "job.task=mrc data.doc_stride=4 data.max_query_length=3"
WORDS = ["red", "fox", "old", "owl", "wet", "cat"]
ROWS = [
    {
        "label": n % 2,
        "text": f"{word} {WORDS[n - 1]}",
        "id": str(n),
        "question": f"after {word}",
        "context": " ".join(WORDS * 2 + WORDS[:n]),
        "answers": [WORDS[n - 5]],
        "source": f"{word} {WORDS[n - 2]}",
        "target": word[::-1],
    }
    for n, word in enumerate(WORDS)
]
TASKS = {
    "deepfm": (
        "label text id",
        "fields.label=label fields.text=categories fields.id=category model.type=deepfm "
        "model.embedding_dim=2 model.hidden=3 publish.every=1d",
    ),
    "classify": ("label text", f"job.task=classify model.type=bert {TEXT}"),
    "mrc": ("id question context answers", f"{WINDOWS} model.type=bert {TEXT}"),
    "ernie_doc": (
        "id question context answers",
        f"{WINDOWS} model.type=ernie_doc model.memory=4 {TEXT}",
    ),
    "translate": (
        "source target",
        f"job.task=translate model.type=transformer model.merges=5 answer.beam=2 {TEXT}",
    ),
}


def keep(path, columns, settings):
    rows = [json.dumps({name: row[name] for name in columns.split()}) + "\n" for row in ROWS]
    write("rows.jsonl", "".join(rows))
    settings += " data.train=rows.jsonl train.batch_size=2 train.max_steps=3 train.save_every=1"
    settings += " train.learning_rate=0.005 train.schedule=constant job.device=cpu"
    pairs = [setting.split(".", 1) for setting in settings.split()]
    write("job.conf", "".join(f"[{section}]\n{line}\n" for section, line in pairs))
    run("-c", "job.conf", "job.output=out")
    run("convert", "-c", "job.conf", "rows.recordio")
    for step in 2, 3:
        model = f"out/checkpoints/step_{step}"
        write(f"at_step_{step}.txt", run("predict", model, "rows.jsonl").stdout)
        write(f"metrics_at_step_{step}.txt", run("eval", model, "rows.jsonl").stdout)
    for kept in "checkpoints/step_2", "published":
        if Path("out", kept).exists():
            shutil.move(f"out/{kept}", ".")
    shutil.rmtree("out")
    with tarfile.open(path, "x:gz") as archive:
        for name in sorted(os.listdir()):
            archive.add(name)


if __name__ == "__main__":
    for task, description in TASKS.items():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            keep(ROOT / f"tests/formats/version_{sys.argv[1]}_{task}.tar.gz", *description)

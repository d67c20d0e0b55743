"""Files of every format version still open. Each archive in formats/ was written by the program of
its time, from a few made-up rows, and is never written again. keep_version.py makes them."""

import json
import re
import tarfile
from pathlib import Path

import pytest
from keep_version import fill_topics
from program import ROOT, run


@pytest.fixture(
    params=sorted((ROOT / "tests/formats").iterdir()), ids=lambda path: path.name, autouse=True
)
def unpacked(request, in_scratch_folder):
    with tarfile.open(request.param) as archive:
        archive.extractall()


@pytest.fixture
def topics(request, unpacked, monkeypatch):
    """A mock cluster with the archive's messages, if its job reads Kafka."""
    if "BROKERS" in Path("job.conf").read_text():
        cluster = request.getfixturevalue("cluster")
        fill_topics(cluster)
        monkeypatch.setenv("BROKERS", cluster.brokers)


def pieces(text):
    parts = re.split(r"(\d+\.\d+(?:e-\d+)?)", text)
    return [float(part) if i % 2 else part for i, part in enumerate(parts)]


def without_new_metrics(printed, kept):
    today, then = json.loads(printed), json.loads(kept)
    if today.keys() == then.keys():
        return printed
    return json.dumps({name: today[name] for name in then}) + "\n"


def assert_scores(model, step):
    (rows,) = [path for path in ("rows.csv", "rows.jsonl") if Path(path).exists()]
    for command, name in {"predict": "at_step", "eval": "metrics_at_step"}.items():
        if (kept := Path(f"{name}_{step}.txt")).exists() or command == "predict":
            expected = pytest.approx(pieces(kept.read_text()), abs=1e-6, rel=1e-4)
            printed = run(command, model, rows).stdout
            if command == "eval":
                printed = without_new_metrics(printed, kept.read_text())
            assert pieces(printed) == expected


def test_its_model_scores_the_same():
    assert_scores("step_2", 2)
    if Path("published").exists():
        assert_scores("published", "published" if Path("at_step_published.txt").exists() else 3)


def test_its_checkpoint_goes_on_the_same(topics):
    run("-c", "job.conf", "job.output=out", "--from", "step_2")
    assert_scores("out", 3)


def test_its_recordio_trains_the_same(topics):
    words = [f"model.tokenizer={path}" for path in Path().glob("rows.recordio.tokenizer")]
    run("-c", "job.conf", "job.output=out", "data.train=rows.recordio", "data.clicks=", *words)
    assert_scores("out", 3)

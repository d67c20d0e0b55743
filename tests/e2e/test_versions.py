"""Files of every format version still open. Each archive in formats/ was written by the program of
its time, from six made-up rows, and is never written again. keep_version.py makes them."""

import re
import tarfile
from pathlib import Path

import pytest
from program import ROOT, run


@pytest.fixture(
    params=sorted((ROOT / "tests/formats").iterdir()), ids=lambda path: path.name, autouse=True
)
def unpacked(request, in_scratch_folder):
    with tarfile.open(request.param) as archive:
        archive.extractall()


def pieces(text):
    parts = re.split(r"(\d+\.\d+(?:e-\d+)?)", text)
    return [float(part) if i % 2 else part for i, part in enumerate(parts)]


def assert_scores(model, step):
    (rows,) = [path for path in ("rows.csv", "rows.jsonl") if Path(path).exists()]
    for command, name in {"predict": "at_step", "eval": "metrics_at_step"}.items():
        if (kept := Path(f"{name}_{step}.txt")).exists() or command == "predict":
            expected = pytest.approx(pieces(kept.read_text()), abs=1e-6, rel=1e-4)
            assert pieces(run(command, model, rows).stdout) == expected


def test_its_model_scores_the_same():
    assert_scores("step_2", 2)
    if Path("published").exists():
        assert_scores("published", 3)


def test_its_checkpoint_goes_on_the_same():
    run("-c", "job.conf", "job.output=out", "--from", "step_2")
    assert_scores("out", 3)


def test_its_recordio_trains_the_same():
    words = [f"model.tokenizer={path}" for path in Path().glob("rows.recordio.tokenizer")]
    run("-c", "job.conf", "job.output=out", "data.train=rows.recordio", *words)
    assert_scores("out", 3)

"""Metrics against scikit-learn, and the Parquet recipe on DuckDB."""

import gzip
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pyarrow.parquet
import pytest
from program import CTR, ROOT, run, summary
from sklearn import metrics


@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_match_scikit_learn_on_predicts_output(data, weighted):
    train, test = (data / f"ctr/criteo_{part}.tsv.gz" for part in ("train", "test"))
    run(
        "-c",
        CTR,
        "job.output=out",
        f"data.train={train}",
        f"data.test={test}",
        *["fields.I1=weight"] * weighted,
    )
    rows = [line.split("\t") for line in gzip.decompress(test.read_bytes()).decode().splitlines()]
    labels = [int(row[0]) for row in rows]
    weights = {"sample_weight": [float(row[1] or 1) for row in rows] if weighted else None}
    scores = [float(line) for line in run("predict", "out/model", test).stdout.split()]
    report = summary()["test"]
    assert report["auc"] == pytest.approx(
        metrics.roc_auc_score(labels, scores, **weights), abs=1e-6
    )
    assert report["loss"] == pytest.approx(metrics.log_loss(labels, scores, **weights), abs=1e-6)
    accuracy = metrics.accuracy_score(labels, [score > 0.5 for score in scores], **weights)
    assert report["accuracy"] == pytest.approx(accuracy, abs=1e-6)


def test_the_manuals_parquet_recipe_works(data):
    path = shutil.copy(data / "ctr/criteo_spark.snappy.parquet", "it's a $table.parquet")
    recipe = re.search(r"`(FILE=.*duckdb.*)`", (ROOT / "docs/inputs.md").read_text())[1]
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    table = pyarrow.parquet.read_table(path)
    label = table.column_names[0]
    config = run("init", path, "--label", label, f"data.pipe_command={recipe}", env=env).stdout
    Path("job.conf").write_text(config)
    counts = json.loads(run("inspect", "-c", "job.conf", "-n", 0, env=env).stdout)
    assert (counts["examples"], counts["positives"]) == (len(table), sum(table[label].to_pylist()))
    run("-c", "job.conf", "job.output=out", env=env)
    assert summary()["steps"] > 0

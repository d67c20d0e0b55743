"""A model with two labels on KuaiRand, and its metrics against scikit-learn's."""

import csv
import gzip
import json

import numpy as np
import pytest
from program import run, train, write
from sklearn.metrics import log_loss, roc_auc_score

CONFIG = """[fields]
is_click = label
long_view = label
user_id = category, group
video_id = category
hourmin = category
duration_ms = number
[model]
type = deepfm
"""


def test_two_labels_and_per_user_auc_match_scikit_learn(data):
    text = gzip.decompress((data / "ctr/kuairand_27k_subset.tsv.gz").read_bytes()).decode()
    header, *lines = text.splitlines(keepends=True)
    write("train.tsv", "".join([header, *lines[::2]]))
    write("test.tsv", "".join([header, *lines[1::2]]))
    train("data.train=train.tsv", config=write("kuairand.conf", CONFIG))
    found = json.loads(run("eval", "out", "test.tsv").stdout)["labels"]
    scores = np.loadtxt(run("predict", "out", "test.tsv").stdout.splitlines())
    rows = list(csv.DictReader([header, *lines[1::2]], delimiter="\t"))
    users = np.array([int(row["user_id"]) for row in rows])
    for name, score in zip(found, scores.T, strict=True):
        label = np.array([int(row[name]) for row in rows])
        groups = [own for user in set(users) if 0 < label[own := users == user].mean() < 1]
        loss = log_loss(label, score)
        expected = {
            "loss": loss,
            "auc": roc_auc_score(label, score),
            "normalized_entropy": loss / log_loss(label, np.full(len(label), label.mean())),
            "group_auc": np.average(
                [roc_auc_score(label[own], score[own]) for own in groups],
                weights=[own.sum() for own in groups],
            ),
        }
        assert {key: found[name][key] for key in expected} == pytest.approx(expected, abs=1e-5)
        assert expected["auc"] > 0.6

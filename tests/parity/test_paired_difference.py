"""A challenger's difference and its interval, against scikit-learn's losses and SciPy's t-test.
Both models are frozen, so `predict` gives the scores that training measured."""

import numpy as np
import pytest
from challenger_jobs import results
from program import clicks, run, train, write
from scipy.stats import ttest_1samp
from sklearn.metrics import log_loss

LINEAR = ["model.type=linear", "model.hidden=", "model.embedding_dim=", "fields.I1..I13=ignore"]


def losses_of_blocks(model, labels, size):
    scores = np.loadtxt(run("predict", model, "rows").stdout.splitlines())
    starts = range(0, len(labels), size)
    return np.array([log_loss(labels[i : i + size], scores[i : i + size]) for i in starts])


@pytest.mark.parametrize(("batches", "per_block"), [(10, 1), (63, 1), (64, 2), (200, 4)])
def test_the_interval_is_students_on_blocks_of_batches(batches, per_block):
    train(*LINEAR, "data.train=synth:3000,ids=200", output="long")
    train(*LINEAR, "data.train=synth:1000,ids=200", output="short")
    rows = write("rows", clicks(32 * batches, "--seed", 5)).read_text().splitlines()
    frozen = ["train.learning_rate=0", "model.init=long", "challenger.short.model.init=short"]
    train(*LINEAR, *frozen, "data.train=rows", "challenger.window=1024")

    labels = np.array([int(row[0]) for row in rows])
    whole = results("short")
    for found, size, count in [(whole, 32 * per_block, batches), (whole["recent"], 32, 32)]:
        champion = losses_of_blocks("long", labels, size)[-count:]
        differences = losses_of_blocks("short", labels, size)[-count:] - champion
        assert found["compared_examples"] == size * len(differences)
        assert found["champion_loss"] == pytest.approx(champion.mean(), abs=1e-6)
        assert found["difference"] == pytest.approx(differences.mean(), abs=1e-6)
        interval = ttest_1samp(differences, 0).confidence_interval(0.95)
        assert found["interval"] == pytest.approx(list(interval), abs=1e-6)

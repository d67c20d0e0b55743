"""With --continue, a restart may add or drop a field."""

import json
from pathlib import Path

import pytest
from feature_logs import FEATURES, JOB, click_log
from join_logs import CONFIG, files, labels, random_log
from killing import kill_repeatedly
from program import checkpoints, job, run, summary, weights, write
from texts import lines_of
from watch_log import MODELS, numbers_in, table, watch_job

from tools.gpu.agreement import read_tensors

SHUFFLE = ["train.shuffle=true", "train.shuffle_window=1000"]


def window():
    state = Path(f"out/checkpoints/step_{checkpoints()[-1]}/state.json")
    return json.loads(state.read_text())["position"]["window"]


def with_empty_columns(text):
    header, *rows = text.splitlines()
    return "\n".join([header + ",new,more,later", *(row + ",,," for row in rows)]) + "\n"


@pytest.mark.parametrize("model", ["linear", "wide_deep", "dlrm", "din", "mmoe"])
@pytest.mark.parametrize("adds", [True, False])
def test_a_field_that_is_always_missing_changes_nothing(model, adds):
    """Such a field has no effect on training, so any difference is a lost weight or state."""
    write("log.csv", with_empty_columns(table(2500)))
    settings = [
        f"model.type={model}",
        "model.bucket_numbers=false",
        *SHUFFLE,
        "table.admit_after=2",
        "table.max_memory=10M",
    ]
    extra = {"new": "category", "more": "number", "later": "sequence item"}
    before, after = ({}, extra) if adds else (extra, {})
    run(*watch_job(*settings, output="whole", **before))
    run(*watch_job(*settings, "train.max_steps=40", **before))
    assert 0 < window()["emitted"] < 1000
    assert "add --continue" in run(*watch_job(*settings, **after), status=2).stderr
    assert "twice" not in run(*watch_job(*settings, "--continue", **after)).stderr
    assert summary()["examples"] == 2500 and summary()["ids"] == summary("whole")["ids"]
    found, expected = (run("predict", f"{o}/model", "log.csv").stdout for o in ("out", "whole"))
    assert numbers_in(found) == pytest.approx(numbers_in(expected), rel=1e-4)


def test_the_other_columns_keep_their_weights_and_optimiser_state():
    write("log.csv", table(2000))
    run(*watch_job("train.max_steps=20"))
    frozen = "train.max_steps=21", "train.learning_rate=0", "train.beta1=0.99999", "--continue"
    run(*watch_job(*frozen, user=None))

    def first_layer(step, name, rows, columns):
        file = "optimizer" if name else "model"
        path = Path(f"out/checkpoints/step_{step}/{file}.safetensors")
        flat = read_tensors(path)["deep.0.weight" + name]
        return [list(flat[row * columns : (row + 1) * columns]) for row in range(rows)]

    for name in "", ".adam":
        for old, new in zip(
            first_layer(20, name, 12, 22), first_layer(21, name, 12, 18), strict=True
        ):
            assert new == pytest.approx(old[:4] + old[8:], abs=1e-3 if name else 0)
        assert max(max(row) for row in first_layer(21, name, 12, 18)) > 0.03


@pytest.mark.kills
@pytest.mark.parametrize("flags", [[], ["--trainers", 2]], ids=["kills", "ranks"])
def test_a_new_field_is_learned_and_later_restarts_change_no_bit(flags):
    write("log.csv", table(9000))
    settings = [*MODELS["mmoe"], *SHUFFLE, *flags]
    for output in "whole", "out":
        run(*watch_job(*settings, "train.max_steps=5", output=output, age=None, user=None))
    run(*watch_job(*settings, "--continue", output="whole"))
    run(*watch_job(*settings, "--continue", "train.max_steps=6"))
    if not flags:
        kill_repeatedly(watch_job(*settings), 4)
    run(*watch_job(*settings))
    assert summary()["examples"] == 9000 and weights() == weights("whole")
    result = json.loads(run("eval", "out/model", "log.csv").stdout)
    assert result["labels"]["like"]["auc"] > 0.65  # only the age tells


def test_a_window_that_the_new_fields_sample_differently_starts_again():
    write("log.csv", table(2000))
    settings = [*SHUFFLE, "data.dev_share=0.2", "train.patience=3", "train.eval_every=2"]
    run(*watch_job(*settings, "train.max_steps=5"))
    log = run(*watch_job(*settings, "--continue", item=None, seen=None)).stderr
    assert "up to 160 of its examples are trained twice" in log
    assert "dev now has records that have been trained" in log
    assert "item" not in dict(json.loads(Path("out/model/model.json").read_text())["fields"])


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        ([], {"like": None}),
        ([], {"user": "number"}),
        (["model.hidden=9"], {"user": None}),
        (["model.quantiles=4"], {}),
        (["model.mean_pooled=seen"], {}),
    ],
)
def test_other_changes_are_still_refused(settings, changes):
    write("log.csv", table(200))
    run(*watch_job("train.max_steps=2"))
    log = run(*watch_job(*settings, "--continue", **changes), status=2).stderr
    assert "is not as the model was trained" in log and checkpoints() == [2]


def test_features_and_lookups_come_and_go_and_the_others_keep_their_state():
    write("log", lines_of(click_log(400)))
    write("items.csv", "item,price\n" + "".join(f"i{i},{i}\n" for i in range(20)))
    usual = "train.shuffle=true", "train.shuffle_window=100", "train.max_steps=20"
    before = write("before.conf", JOB + FEATURES)
    run("-c", before, *usual)
    changed = "features.lately=", "features.hour=hour(at)", "features.often=count(item)"
    changed += "fields.price=number", "lookups.item=items.csv", *usual[:2]
    assert "add --continue" in run("-c", before, *changed, status=2).stderr
    for other in "features.seen=count(item)", "features.delay=1h":
        assert "[features] is not" in run("-c", before, other, "--continue", status=2).stderr
    assert "twice" not in run("-c", before, *changed, "--continue").stderr
    assert summary()["examples"] == 400
    run("predict", "out/model", "log")

    # A new job with the same weights computes the state of the features that stayed from nothing.
    # Only the running moments of the numbers differ.
    write("more", lines_of(click_log(8, seed=1)))
    longer = "data.train=log", "data.train=more", "features.lately=", "train.learning_rate=0"
    run("-c", before, *longer, "--continue")
    run("-c", before, *longer, "job.output=whole", "model.init=out/model")
    found, expected = (run("predict", f"{o}/model", "log").stdout for o in ("out", "whole"))
    assert numbers_in(found) == pytest.approx(numbers_in(expected), abs=2e-3)


@pytest.mark.parametrize("adds", [True, False])
def test_the_impressions_that_wait_in_a_join_keep_their_other_fields(adds):
    impressions, clicks, expected = random_log(2000)
    logs = files(impressions, clicks)
    extra = CONFIG.replace("serial =", "site = category\nprice = number\nserial =")
    before, after = (CONFIG, extra) if adds else (extra, CONFIG)
    settings = *logs, "model.bucket_numbers=false"
    run(*job(*settings, "train.max_steps=10", config=write("before.conf", before)))
    run(*job(*settings, "--continue", config=write("after.conf", after)))
    assert summary()["examples"] == 2000 and labels(2000) == expected

"""Click models for ranking: several labels, negative sampling, warm starts and sliced metrics."""

import json
import math
import subprocess

import pytest
from program import PIPELINE, ROOT, clicks, run, summary, train, weights, write


def scores(output, rows):
    return [float(x) for x in run("predict", output, stdin=rows).stdout.split()]


@pytest.mark.quality
@pytest.mark.no_asan
def test_sampling_a_tenth_of_the_negatives_keeps_calibration():
    data = [
        "data.train=synth:1500000,ids=200,drift=0",
        "data.test=synth:200000,ids=200,drift=0,seed=2",
    ]
    train(
        *data,
        "model.type=linear",
        "train.batch_size=256",
        "data.negatives=10%",
    )
    assert summary()["examples"] < 0.4 * 1500000
    assert summary()["test"]["calibration"] == pytest.approx(1, abs=0.03)


@pytest.mark.quality
@pytest.mark.slow
def test_learning_online_beats_a_frozen_model_under_drift():
    done = subprocess.run(
        [ROOT / "tools/drift.sh", PIPELINE, "400000"], capture_output=True, text=True, check=True
    )
    frozen, online = (line.split() for line in done.stdout.splitlines()[-2:])
    assert (frozen[0], online[0]) == ("frozen", "online")
    assert float(online[1]) < float(frozen[1]) and float(online[2]) > float(frozen[2])


def with_column(text, value):
    return "".join(f"{line}\t{value(line)}\n" for line in text.splitlines())


@pytest.mark.parametrize("model", ["linear", "wide_deep", "fm", "deepfm", "dcn2"])
def test_a_warm_start_with_more_fields_begins_where_the_old_model_was(model):
    write("old.tsv", clicks(2000))
    wider = with_column(with_column(clicks(300, "--seed", 5), len), lambda line: line[2:4].strip())
    write("new.tsv", wider)
    train("data.train=old.tsv", f"model.type={model}", output="old")
    more = ["fields.size=number", "fields.start=category", "model.init=old"]
    train(
        "data.train=new.tsv",
        f"model.type={model}",
        *more,
        "train.max_steps=1",
        "train.batch_size=300",
    )
    before = json.loads(run("eval", "old", "-", stdin=clicks(300, "--seed", 5)).stdout)
    assert summary()["train"]["loss"] == pytest.approx(before["loss"], abs=2e-3)
    assert summary()["ids"] > summary("old")["ids"]


TWO_LABELS = "[fields]\nclick = label\nbuy = label\nitem = category\nuser = category, group\n"


def test_each_label_has_a_tower_and_a_weight():
    rows = [
        f"{n % 2},{'' if n % 7 == 0 else int(n % 3 == 0)},{n % 6},{n % 5}\n" for n in range(6000)
    ]
    config, log = write("two.conf", TWO_LABELS), write("log.csv", "".join(rows))
    settings = [f"data.train={log}", f"data.test={log}", "train.dense_learning_rate=0.01"]
    train(*settings, config=config)
    tested = summary()["test"]["labels"]
    assert tested["click"]["auc"] == tested["buy"]["auc"] == tested["buy"]["group_auc"] == 1
    first, second = run("predict", "out", stdin="item,user\n3,0\n2,0\n").stdout.splitlines()
    assert [round(float(x)) for x in (*first.split(), *second.split())] == [1, 1, 0, 0]

    train(*settings, "train.label_weights=1,0", config=config, output="one")
    train(
        *settings,
        "train.learning_rate=0",
        "train.dense_learning_rate=0",
        config=config,
        output="start",
    )
    moved = {name for name, value in weights("one").items() if value != weights("start")[name]}
    assert "deep.0.weight" in moved and not any(name.startswith("label.1.") for name in moved)


def test_mean_pooling_equals_sum_pooling_of_normalised_values():
    config = write("bag.conf", "[fields]\nclick = label\nbag = categories\n")
    write("sum.svm", "1 3:0.25 4:0.75\n0 4:1\n")
    write("mean.svm", "1 3:1 4:3\n0 4:8\n")
    for name, more in ("sum", []), ("mean", ["model.mean_pooled=bag"]):
        train(f"data.train={name}.svm", "model.type=deepfm", *more, config=config, output=name)
    assert weights("sum") == weights("mean")


def test_dropout_is_for_training_only_and_l2_shrinks():
    settings = ["data.train=synth:3000,ids=99", "model.type=deepfm"]
    for name, more in {"plain": [], "drop": ["model.dropout=0.5"], "l2": ["train.l2=5"]}.items():
        train(*settings, *more, output=name)
    assert weights("drop") != weights("plain")
    assert len(set(scores("drop", clicks(1) * 40))) == 1
    for name in "deep.0.weight", "table.embedding":
        assert math.hypot(*weights("l2")[name]) < 0.8 * math.hypot(*weights("plain")[name])


def test_eval_reports_slices_and_field_importance():
    config = write(
        "a.conf", "[fields]\nclick = label\nsign = category\nnoise = category\nx = number\n"
    )
    rows = [
        f"{int(n % 10 < (8 if n % 4 else 2))},{'ab'[n % 4 == 0]},{n % 7 or ''},{n % 11}\n"
        for n in range(4000)
    ]
    train(f"data.train={write('log.csv', ''.join(rows))}", config=config)
    found = json.loads(run("eval", "out", "log.csv", "--importance", "eval.by=noise").stdout)
    assert found["importance"][0]["field"] == "sign" and len(found["importance"]) == 3
    assert {each["value"] for each in found["slices"]} == {None, *"123456"}
    three = next(each for each in found["slices"] if each["value"] == "3")
    alone = json.loads(run("eval", "out", write("three.csv", "".join(rows[3::7]))).stdout)
    assert all(three[key] == alone[key] for key in ("loss", "auc", "examples"))


@pytest.mark.quality
@pytest.mark.slow
def test_deepfm_learns_frappe(data):
    files = [f"data.{key}={data}/ctr/frappe_{key}.libsvm.gz" for key in ("train", "test")]
    run("-c", ROOT / "conf/deepfm.conf", *files, "job.output=out", "job.device=cpu")
    assert summary()["test"]["auc"] >= 0.953 and summary()["test"]["loss"] <= 0.27

"""No single record ruins a model or stops a job for good, and each bad record is kept once."""

import json
import random
from pathlib import Path

import pytest
from killing import kill_repeatedly
from peak_memory import measure_peak_megabytes, unsanitized
from program import job, run, summary, train, write

FIELDS = "[fields]\ny = label\nw = weight\ntags = categories\nmore = categories\n"


def log_with(*records, name="log.vw"):
    """Tags with an even number are always clicked."""
    chance = random.Random(1)
    tags = [chance.randrange(20) for _ in range(8000)]
    lines = [f"{1 - tag % 2} |tags t{tag} |more m{tag % 3}\n" for tag in tags]
    lines[4000:4000] = [record + "\n" for record in records]
    return f"data.train={write(name, ''.join(lines))}"


@pytest.fixture
def config():
    return write("fields.conf", FIELDS)


def loss_after(config, record, *settings):
    log_with(name="test.vw")
    train(log_with(record), "data.test=test.vw", "--fresh", *settings, config=config)
    return summary()["test"]["loss"]


@pytest.mark.parametrize(
    ("record", "setting", "key"),
    [
        ("0 |tags t0:1e20", "train.optimizer=adagrad", "data.max_value"),
        ("0 |tags:1e8 t0:-1e8", "train.optimizer=adam", "data.max_value"),
        ("0 |tags t0:1e5", "train.optimizer=sgd", "data.max_value"),
        ("0 1e6 |tags t0", "train.optimizer=sgd", "data.max_weight"),
        ("0 11 |tags t0", "data.max_weight=10", "data.max_weight"),
    ],
)
def test_an_absurd_value_or_weight_is_a_bad_record(config, record, setting, key):
    refusal = train(log_with(record), setting, config=config, status=1).stderr
    assert "log.vw:4001" in refusal and key in refusal
    assert loss_after(config, record, setting, "data.max_bad=1") < 0.6
    assert summary()["bad_records"] == 1


def test_a_converted_record_is_checked_too(config):
    run("convert", "-c", config, log_with("0 1e6 |tags t0"), "log.recordio")
    refusal = train("data.train=log.recordio", "train.optimizer=sgd", config=config, status=1)
    assert "data.max_weight" in refusal.stderr


@pytest.mark.parametrize("optimizer", ["adagrad", "adam", "ftrl"])
@pytest.mark.parametrize("model", ["linear", "fm", "wide_deep", "deepfm", "dcn2", "dlrm"])
def test_the_largest_allowed_record_leaves_a_usable_model(config, model, optimizer):
    settings = f"model.type={model}", f"train.optimizer={optimizer}", "model.cross=tags*more"
    usual = loss_after(config, "0 |tags t0", *settings)
    weight, value = (1e9, 1e10) if model in ("linear", "wide_deep") else (1e6, 1e4)
    for label in 0, 1:
        record = f"{label} {weight} |tags t0:{value} |more m0:{value}"
        assert loss_after(config, record, *settings) < usual + 0.2


@unsanitized
def test_oversized_crosses_are_cut_within_the_memory_limit_and_counted():
    config = write("fields.conf", "[fields]\nclick = label\na = categories\nb = categories\n")
    values = " ".join(map(str, range(500)))
    write("log.csv", f"1,{values},{values}\n0,1 2,3 4\n" * 1500)
    settings = "model.type=linear", "table.max_memory=64M"
    arguments = job("data.train=log.csv", "train.batch_size=256", *settings, config=config)
    plain = measure_peak_megabytes(*arguments)
    assert measure_peak_megabytes(*arguments, "model.cross=a*b", "--fresh") < plain + 80
    assert summary()["cut_crosses"] == 1500


@pytest.mark.kills
@pytest.mark.parametrize("setting", ["train.epochs=1", "train.epochs=2", "train.shuffle=true"])
def test_rejects_holds_each_bad_record_once_through_kills(tally, setting):
    write("log.csv", "".join(f"{'1' if row % 97 else 'x'},{row}\n" for row in range(20000)))
    settings = "data.train=log.csv", "data.max_bad=5%", "train.shuffle_window=3000", setting
    kill_repeatedly(job(*settings, config=tally), 8)
    train(*settings, config=tally)
    places = [
        json.loads(line)["place"] for line in Path("out/rejects.jsonl").read_text().splitlines()
    ]
    assert places == [f"log.csv:{row + 1}" for row in range(0, 20000, 97)]


@pytest.mark.parametrize("shuffle", [False, True])
def test_rejects_holds_each_bad_record_once_through_failed_runs(tally, shuffle):
    write("log.csv", "".join(f"{'1' if row % 500 < 499 else 'x'},{row}\n" for row in range(5000)))
    settings = "data.train=log.csv", f"train.shuffle={shuffle}", "train.shuffle_window=700"
    for allowed in 0, 3, 3, 7, 10:
        train(*settings, f"data.max_bad={allowed}", config=tally, status=int(allowed < 10))
    assert len(Path("out/rejects.jsonl").read_text().splitlines()) == summary()["bad_records"] == 10


def test_rejects_gets_a_bad_record_that_is_appended_after_the_last_epoch(tally):
    for text in "1,0\nx,1\n", "1,0\nx,1\nz,2\n1,3\n":
        write("log.csv", text)
        train("data.train=log.csv", "data.max_bad=9", "train.epochs=2", config=tally)
    assert len(Path("out/rejects.jsonl").read_text().splitlines()) == 2
